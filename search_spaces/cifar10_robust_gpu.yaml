# cifar10_robust at the size of a GPU: a wider net, a longer schedule, more strengths and three seeds.
version: 1
name: cifar10_robust_gpu
data: {source: cifar10, validation: 5000}
model: fast-wide
train:
  epochs: 40
  batch_size: 1000
  optimizer: muon
  lr: 0.12
  momentum: 0.6
  schedule: linear
  label_smoothing: 0.2
  augment_from: 50%
seeds: [0, 1, 2]
families:
  patch_gaussian: {augment: [patch_gaussian: {width: [12, 20, 25], sigma: [0.3, 1.0]}]}
  bass: {augment: [bass: {tau: [e, 20], gamma: [0.25, 0.5]}]}
  prime:
    augment: [prime: {strength: [0.15, 0.25, 0.5, 1]}]
    train: {consistency: [0, 12]}
  afa: {augment: [afa: {strength: [0.25, 0.5, 1]}]}
  prime_patch: {augment: [prime: {strength: [0.15, 0.25]}, patch_gaussian: {width: [12, 20], sigma: 0.3}]}
  apr: {augment: [apr: {strength: [0.5, 1]}]}
  hybrid_augment: {augment: [hybrid_augment: {strength: [0.5, 1]}]}
  augmix: {augment: [augmix: {jsd_weight: [0, 12]}]}
  autoaugment: {augment: [autoaugment]}
  trivial_augment: {augment: [trivial_augment: {strength: [0.5, 1]}]}
  rand_augment: {augment: [rand_augment: {strength: [0.5, 1]}]}
  mixup: {augment: [mixup: {strength: [0.5, 1]}]}
  cutmix: {augment: [cutmix: {strength: [0.5, 1]}]}
selection:
  metric: corruptions   # the four extras, so that the benchmark's 15 stay unseen
  corruptions: {images: 1250, spread: true}
  min_clean_accuracy: baseline - 1%
final:
  corruptions: {source: auto}
  attacks:
    - {name: autoattack, norm: Linf, eps: 2/255, images: 1000}
