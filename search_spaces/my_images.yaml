# For your own images: probe three pretrained backbones, then augment the best.
version: 1
name: my_images
data:
  source: photos      # one folder per class; or Parquet, .npz, or a CSV of paths and labels
  image_size: 96      # suits a CPU; with a GPU, or for fine detail, use 224
  validation: 15%     # held out for selection, unless there is a `val` folder
  test: 20%           # held out for the final stage, unless there is a `test` folder
  # shifted: {night: night_photos}    # labelled images from another camera or site, if you have any
model: {timm: resnet18.a1_in1k, pretrained: true}    # the baseline's, and the fastest here
train:
  freeze: backbone    # only the last layer learns, from one pass over the images
  # The rest is for fine-tuning.
  epochs: 4
  batch_size: 32
  optimizer: adamw
  lr: 2e-3            # suits the ResNets' weights; DINOv2 needs far less, such as 2e-5
  weight_decay: 0.01
  warmup_epochs: 1
  head: fitted        # fit the new last layer first, which is worth several epochs
  flip: true          # false if left and right matter, as in text or X-rays
  crop: true          # false if the whole frame matters
families:
  backbones:
    model:
      - {timm: resnet18.a1_in1k, pretrained: true}
      - {timm: resnet50.a1_in1k, pretrained: true}
      - {timm: vit_small_patch14_dinov2.lvd142m, pretrained: true, input_size: auto}
  fine_tuned:         # the baseline's model, which even a CPU can afford to train whole
    train: {freeze: none}
  patch_gaussian:
    based_on: backbones
    augment:
      - patch_gaussian: {width: 60%, sigma: 0.3}
  bass:
    based_on: backbones
    augment:
      - bass: {tau: e, gamma: 0.5}
  corrupted:
    based_on: backbones
    augment:
      - corrupt: {names: extra, probability: 1}
selection:
  metric: corruptions
  corruptions: {images: 45, spread: true}    # or name those that you expect: names: [blur, low_light]
  min_clean_accuracy: baseline - 2%
  accuracy: balanced  # the mean over classes, since real folders are uneven
  sigmas: [0.1, 0.3]
  # max_latency: 20ms # for one image on one thread of this machine; a slower model is not trained
final:
  corruptions: {images: 30, spread: true}
  attacks: []         # with a GPU, try: [{name: autoattack, norm: Linf, eps: 1/255, images: 200}]
