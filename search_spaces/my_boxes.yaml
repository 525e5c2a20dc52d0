# A template: train a small RetinaNet on your own images with boxes.
version: 1
name: my_boxes
task: detection
data:
  source: boxes       # COCO JSON, Pascal VOC or YOLO
  image_size: 256     # the longer side; raise it until your smallest objects have 16 px or so
  validation: 15%     # held out for selection, unless the source has a validation split
  test: 20%           # held out for the final stage, unless the source has a test split
  # shifted: {night: night_boxes}     # labelled images from another camera or site, if you have any
model:
  timm: resnet18.a1_in1k
  pretrained: true
  retinanet: {channels: 64}           # narrow, for a CPU; on a GPU, remove this line
train:
  epochs: 16
  batch_size: 8
  optimizer: adamw
  lr: 2e-3            # suits these weights; many others need less, such as 5e-4
  weight_decay: 0.05
  warmup_epochs: 1
  augment_from: 50%   # all trials share the first half of training
  flip: true          # false if left and right matter, as in text or X-rays
families:
  patch_gaussian:
    augment:
      - patch_gaussian: {width: [40%, 80%], sigma: [0.2, 0.5]}
  bass:
    augment:
      - bass: {tau: e, gamma: [0.25, 0.5]}
selection:
  metric: corruptions # or name those that you expect: corruptions: {names: [blur, low_light]}
  corruptions: {severities: [1, 3, 5], images: 200}
  sigmas: [0.1, 0.25] # few detectors find anything under stronger noise
  min_clean_accuracy: baseline - 2%   # in points of mAP
final:
  corruptions: {images: 200}
