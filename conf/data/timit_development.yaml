# The 190 speakers on whom Fan and Rosca estimate c(S, D).
defaults: [timit_test, _self_]
sections: [TRAIN]
dialects: [DR1, DR2, DR3]
