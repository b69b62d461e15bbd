# Hong and Kwong's twenty isolated words train, and the other eight sentences test.
defaults: [timit_dr1, _self_]
words: [all, an, ask, carry, dark, "don't", greasy, had, in, like, me, oily, rag, she, suit, that,
        wash, water, year, your]
