# @package _global_
defaults: [gmm, _self_]
model:
  name: tied
  stages: [lbg, em, tie]
  tie:
    _target_: spkid_example.Tie
    share: 0.5
