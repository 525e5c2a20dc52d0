# BaSS and AugMix, alone and together: ResNet-18 on CIFAR-10, with the recipe of Lin et al.
# For the paper's other settings: --set data.source=cifar100, and --set model= one of resnet50, wrn-40-2,
# densenet and resnext29.
version: 1
name: cifar10_bass_augmix
data: {source: cifar10, validation: 5000}
model: resnet18
train: {epochs: 200, batch_size: 128, lr: 0.1, weight_decay: 5e-4, schedule: cosine}
families:
  bass:
    augment:
      - bass: {tau: e, gamma: [0.25, 0.5, 0.75]}
  augmix:
    augment:
      - augmix
  bass_augmix:
    augment:
      - bass: {tau: e, gamma: [0.25, 0.5, 0.75]}
      - augmix
selection:
  metric: relative   # the Patch Gaussian paper's
final:
  corruptions: {source: official, names: all}   # the paper averages all 19
  attacks:
    - {name: autoattack, norm: Linf, eps: [1/255, 2/255, 8/255], images: 1000}
