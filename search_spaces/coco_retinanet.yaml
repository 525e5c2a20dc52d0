# Patch Gaussian's detection experiment: RetinaNet with a ResNet-50 on COCO.
# Lopes et al. (2019) report a clean mAP of 33.2 for the baseline, 29.3 with Gaussian noise and 34.2 with
# Patch Gaussian; and under noise of σ 0.25, 11.6, 26.1 and 26.1. This space has not been run in full.
# Unlike theirs, images keep their shape, and the heads have group normalisation.
version: 1
name: coco_retinanet
task: detection
data:
  source: coco
  root: coco          # holds train2017/, val2017/ and annotations/; val2017 is the test split
  image_size: 640
  validation: 5000
model:
  timm: resnet50      # the paper does not say whether it was pretrained; 150 epochs suggest not
  retinanet: {focal_alpha: 0.25, focal_gamma: 1.5}
train:
  epochs: 150
  lr: 0.08
  weight_decay: 1e-4
  # The paper does not state the rest.
  batch_size: 64
  devices: 8
  schedule: step
  milestones: [100, 135]
  warmup_epochs: 1
families:
  gaussian:
    augment:
      - gaussian: {sigma: 1.0}
  patch_gaussian:
    augment:
      - patch_gaussian: {width: 200, sigma: 1.0}
selection:
  metric: absolute    # the paper has no rule for detectors
  sigmas: 0.25
