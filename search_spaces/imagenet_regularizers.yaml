# Label smoothing, weight decay and DropBlock, alone and with Patch Gaussian: ResNet-50 on ImageNet.
# The settings are those of Lopes et al.
version: 1
name: imagenet_regularizers
data:
  source: imagenet
  root: imagenet   # your copy: train/<wnid>/ and val/<wnid>/
  validation: 0
model: resnet50
train: {epochs: 90, batch_size: 512, devices: 8, lr: 0.2, weight_decay: 1e-4, schedule: step, milestones: [30, 60, 80]}
families:
  label_smoothing:
    train: {label_smoothing: 0.1}
  weight_decay:
    train: {weight_decay: 1e-3}
  dropblock:
    train: {dropblock: 0.9}
  random_erasing:
    augment:
      - random_erasing: {width: 120}
  patch_gaussian:
    augment: &patch
      - patch_gaussian: {width: 250, sigma: 1.0, sample_width: true}
  patch_gaussian_label_smoothing:
    augment: *patch
    train: {label_smoothing: 0.1}
  patch_gaussian_weight_decay:
    augment: *patch
    train: {weight_decay: 1e-3}
  patch_gaussian_dropblock:
    augment: *patch
    train: {dropblock: 0.9}
selection:
  metric: relative   # the Patch Gaussian paper's
  # The paper's Z is on the test set, after training on every training image.
  min_clean_accuracy: 76.0%
  split: test
final:
  corruptions: {source: official}
  attacks:
    - {name: autoattack, norm: Linf, eps: [0.5/255, 1/255, 4/255], images: 1000}
