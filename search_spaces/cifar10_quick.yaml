# Both grids on part of CIFAR-10 with a small net: under an hour on a laptop.
version: 1
name: cifar10_quick
data: {source: cifar10, validation: 5000, train_limit: 20000}
model: small
train: {epochs: 10, batch_size: 128, lr: 0.1, warmup_epochs: 1}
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
  # After so little training every augmentation costs some clean accuracy.
  min_clean_accuracy: baseline - 3%
final:
  corruptions: {source: auto, images: 1000}
  attacks:
    # An image that survives AutoAttack costs about 10,000 passes, so few are attacked at the small budget.
    - {name: autoattack, norm: Linf, eps: 8/255, images: 1000}
    - {name: autoattack, norm: Linf, eps: 2/255, images: 100}
    - {name: pgd, norm: Linf, eps: [1/255, 2/255, 4/255], images: 500}
