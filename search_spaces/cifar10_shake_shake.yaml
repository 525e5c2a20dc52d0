# Patch Gaussian against Cutout and Gaussian: Shake-Shake-112 on CIFAR-10, as in Lopes et al.
# The paper picks W 26, σ 1.0; Cutout W 7; Gaussian σ 0.1. For the learning rate and the weight decay it
# defers to AutoAugment's recipe; those below are its Wide ResNet's, so check them before you compare.
version: 1
name: cifar10_shake_shake
data: {source: cifar10, validation: 0}
model: shake-shake-112
train: {epochs: 600, batch_size: 128, lr: 0.1, weight_decay: 5e-4, schedule: cosine}
families:
  patch_gaussian:
    augment:
      - patch_gaussian: {width: [20, 26, 32], sigma: [0.5, 1.0]}
  cutout:
    augment:
      - cutout: {width: [7, 16]}
  gaussian:
    augment:
      - gaussian: {sigma: [0.1, 0.3]}
selection:
  metric: relative   # the Patch Gaussian paper's
  # The paper's Z is on the test set, after training on every training image.
  min_clean_accuracy: 97.0%
  split: test
final:
  corruptions: {source: official}
  attacks:
    - {name: autoattack, norm: Linf, eps: [1/255, 2/255, 8/255], images: 1000}
