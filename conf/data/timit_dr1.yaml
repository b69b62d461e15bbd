# Hong and Kwong's 38 speakers.
defaults: [timit, _self_]
sections: [TRAIN]
dialects: [DR1]
