# AutoAugment, alone and with Patch Gaussian: ResNet-50 on ImageNet, as in Lopes et al.
# The paper uses W 150, σ 0.5 and 180 epochs. The milestones are those of its 90 epochs, doubled.
version: 1
name: imagenet_autoaugment
data:
  source: imagenet
  root: imagenet   # your copy: train/<wnid>/ and val/<wnid>/
  validation: 0
model: resnet50
train: {epochs: 180, batch_size: 512, devices: 8, lr: 0.2, weight_decay: 1e-4, schedule: step, milestones: [60, 120, 160]}
families:
  # The contrast operations are left out, since they overlap the corruption benchmark.
  autoaugment:
    augment:
      - autoaugment: {policy: imagenet, contrast: false}
  autoaugment_patch_gaussian:
    augment:
      - autoaugment: {policy: imagenet, contrast: false}
      - patch_gaussian: {width: [150, 250], sigma: [0.5, 1.0], sample_width: true}
selection:
  metric: relative   # the Patch Gaussian paper's
  # The paper's Z is on the test set, after training on every training image.
  min_clean_accuracy: 76.0%
  split: test
final:
  corruptions: {source: official}
  attacks:
    - {name: autoattack, norm: Linf, eps: [0.5/255, 1/255, 4/255], images: 1000}
