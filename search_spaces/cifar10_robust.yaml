# Every family against the others on CIFAR-10, chosen on corrupted validation images: an hour on two cores.
version: 1
name: cifar10_robust
data: {source: cifar10, validation: 5000}
model: fast
train:
  epochs: 16
  batch_size: 250
  optimizer: muon
  lr: 0.06
  momentum: 0.6
  schedule: linear
  label_smoothing: 0.2
  augment_from: 75%   # all trials share the first three quarters of training
families:
  patch_gaussian: {augment: [patch_gaussian: {width: [12, 20], sigma: 0.3}]}
  bass: {augment: [bass: {tau: e, gamma: 0.25}]}
  prime: {augment: [prime: {strength: [0.25, 0.4]}]}
  afa: {augment: [afa: {strength: 0.25}]}
  prime_patch: {augment: [prime: {strength: 0.25}, patch_gaussian: {width: 12, sigma: 0.3}]}
  apr: {augment: [apr: {strength: 0.5}]}
  hybrid_augment: {augment: [hybrid_augment: {strength: 0.5}]}
  augmix: {augment: [augmix: {jsd_weight: 0}]}
  autoaugment: {augment: [autoaugment]}
  trivial_augment: {augment: [trivial_augment: {strength: 0.5}]}
  rand_augment: {augment: [rand_augment]}
  mixup: {augment: [mixup: {strength: 0.5}]}
  cutmix: {augment: [cutmix: {strength: 0.5}]}
search: {confirm: false}   # one seed; `pick` tests the gain on three, in half as much time again
selection:
  metric: corruptions   # the four extras, so that the benchmark's 15 stay unseen
  corruptions: {images: 250, spread: true}
  min_clean_accuracy: baseline - 1%
final:
  corruptions: {images: 400, spread: true}
  attacks:
    - {name: pgd, norm: Linf, eps: [1/255, 2/255], images: 200}
