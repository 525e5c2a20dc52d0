# Patch Gaussian against Cutout and Gaussian: WRN-28-10 on CIFAR-10, as in Lopes et al.
# The paper picks W 25, σ 1.0; Cutout W 12; Gaussian σ 0.1.
version: 1
name: cifar10_patch_gaussian
data: {source: cifar10, validation: 0}
model: wrn-28-10
train: {epochs: 200, batch_size: 128, lr: 0.1, weight_decay: 5e-4, schedule: cosine}
families:
  patch_gaussian:
    augment:
      - patch_gaussian: {width: [16, 20, 25, 30], sigma: [0.3, 0.5, 1.0]}
  cutout:
    augment:
      - cutout: {width: [8, 12, 16]}
  gaussian:
    augment:
      - gaussian: {sigma: [0.1, 0.3, 1.0]}
selection:
  metric: relative   # the Patch Gaussian paper's
  # The paper's Z is on the test set, after training on every training image.
  min_clean_accuracy: 96.5%
  split: test
final:
  corruptions: {source: official}
  attacks:
    - {name: autoattack, norm: Linf, eps: [1/255, 2/255, 8/255], images: 1000}
