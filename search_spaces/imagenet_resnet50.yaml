# Patch Gaussian against Cutout and Gaussian: ResNet-50 on ImageNet, as in Lopes et al.
# The paper picks W ≤ 250, σ 1.0; Cutout W 60; Gaussian σ 0.1.
version: 1
name: imagenet_resnet50
data:
  source: imagenet
  root: imagenet   # your copy: train/<wnid>/ and val/<wnid>/
  validation: 0
model: resnet50
train:
  epochs: 90
  batch_size: 512
  devices: 8      # GPUs for each trial; with one, set devices: 1 and accumulate: 8
  accumulate: 1   # passes per batch; raise it if a GPU runs out of memory
  lr: 0.2
  weight_decay: 1e-4
  schedule: step
  milestones: [30, 60, 80]
families:
  patch_gaussian:
    augment:
      - patch_gaussian: {width: [150, 250, 350], sigma: [0.5, 1.0], sample_width: true}
  cutout:
    augment:
      - cutout: {width: [30, 60]}
  gaussian:
    augment:
      - gaussian: {sigma: [0.1, 0.3]}
selection:
  metric: relative   # the Patch Gaussian paper's
  # The paper's Z is on the test set, after training on every training image.
  min_clean_accuracy: 76.0%
  split: test
final:
  corruptions: {source: official}
  attacks:
    - {name: autoattack, norm: Linf, eps: [0.5/255, 1/255, 4/255], images: 1000}
