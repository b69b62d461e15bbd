app_name: spkid-train
header: ""
footer: ""
template: |
  Train and test a speaker model. Change any setting below with KEY=VALUE; -m sweeps.

    spkid-train data=folder data.path=voices model=pndm_gvq model.size=32
    spkid-train -m model=hwd_gvq model.size=16,32,64 features.dim=30,60 model.alpha=0.08,0.2

  Groups (GROUP=CHOICE):
  $APP_CONFIG_GROUPS
  Settings:
  $CONFIG
