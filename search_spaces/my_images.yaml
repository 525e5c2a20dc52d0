# A template: fine-tune a pretrained ResNet-18 on your own folder of images.
version: 1
name: my_images
data:
  source: photos      # one folder per class; or Parquet, .npz, or a CSV of paths and labels
  image_size: 224
  validation: 15%     # held out for selection, unless there is a `val` folder
  test: 20%           # held out for the final stage, unless there is a `test` folder
  # shifted: {night: night_photos}    # labelled images from another camera or site, if you have any
model: {timm: resnet18.a1_in1k, pretrained: true}
train:
  epochs: 8
  batch_size: 32
  optimizer: adamw
  lr: 2e-3            # suits these weights; many others need less, such as 5e-4
  weight_decay: 0.01
  warmup_epochs: 1
  head: fitted        # fit the new last layer first, which is worth several epochs
  augment_from: 50%   # all trials share the first half of training
  flip: true          # false if left and right matter, as in text or X-rays
  crop: true          # false if the whole frame matters
families:             # mild, since a pretrained network has little to gain from strong augmentation
  patch_gaussian:
    augment:
      - patch_gaussian: {width: 40%, sigma: [0.1, 0.3]}
  bass:
    augment:
      - bass: {tau: e, gamma: 0.25}
  prime:
    augment:
      - prime: {strength: [0.1, 0.25]}
  afa:
    augment:
      - afa: {strength: [0.1, 0.3]}
selection:
  metric: corruptions # or name those that you expect: corruptions: {names: [blur, low_light]}
  min_clean_accuracy: baseline - 2%
  accuracy: balanced  # the mean over classes, since real folders are uneven
final:
  corruptions: {source: generated, images: 200}
  attacks:
    # On a GPU, add: {name: autoattack, norm: Linf, eps: 1/255, images: 200}
    - {name: pgd, norm: Linf, eps: [0.5/255, 1/255], images: 100}
