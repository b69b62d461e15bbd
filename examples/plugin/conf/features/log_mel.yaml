_target_: spkid_example.LogMel
dim: 24
