# Fan and Rosca's 168 speakers: SA1 and SA2 test, and the other eight sentences train.
defaults: [timit, _self_]
sections: [TEST]
test_sentences: [SA]
