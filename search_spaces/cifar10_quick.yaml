# Both papers' grids and the Patch Gaussian paper's rule, on CIFAR-10 with a fast net: minutes on a laptop.
version: 1
name: cifar10_quick
data: {source: cifar10, validation: 5000}
model: fast
train:
  epochs: 8
  batch_size: 250
  optimizer: muon
  lr: 0.06
  momentum: 0.6
  schedule: linear
  label_smoothing: 0.2
  augment_from: 75%   # all trials share the first three quarters of training
families:
  patch_gaussian:
    augment:
      - patch_gaussian: {width: [8, 16, 25], sigma: [0.3, 1.0]}
  gaussian:
    augment:
      - gaussian: {sigma: [0.1, 0.3]}
  bass:
    augment:
      - bass: {tau: [e, 20], gamma: [0.25, 0.5]}
selection:
  metric: relative   # the Patch Gaussian paper's
  # After so little training every augmentation costs some clean accuracy.
  min_clean_accuracy: baseline - 2%
final:
  corruptions: {source: auto, images: 1000}
  attacks:
    # An image that survives AutoAttack costs about 10,000 passes, so few are attacked at the small budget.
    - {name: autoattack, norm: Linf, eps: 8/255, images: 1000}
    - {name: autoattack, norm: Linf, eps: 2/255, images: 100}
    - {name: pgd, norm: Linf, eps: [1/255, 2/255, 4/255], images: 500}
