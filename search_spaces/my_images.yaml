# For your own images: probe three pretrained backbones, then fine-tune the best under augmentations.
# `raysearch run photos --minutes N` writes such a file to suit your time and your machine.
version: 1
name: my_images
data:
  source: photos      # one folder per class; or Parquet, .npz, or a CSV of paths and labels
  image_size: 96      # suits a CPU; with a GPU, or for fine detail, use 224
  validation: 15%     # held out for selection, unless there is a `val` folder
  test: 20%           # held out for the final stage, unless there is a `test` folder
  # shifted: {night: night_photos}    # labelled images from another camera or site, if you have any
model: {timm: resnet18.a1_in1k, pretrained: true}    # the baseline's
train:
  freeze: backbone    # a probe: only the last layer learns, from one pass over the images
  # The rest is for the families that fine-tune. Each network gets a learning rate that suits it.
  head: fitted        # start from the probe
  feature_loss: 5     # hold each augmented image's features near those of the clean one
  epochs: 4
  batch_size: 32
  optimizer: adamw
  weight_decay: 0
  warmup_epochs: 0.3
  flip: false
  crop: false
families:
  backbones:
    model:
      - {timm: resnet18.a1_in1k, pretrained: true}
      - {timm: mobilenetv3_large_100.ra_in1k, pretrained: true}
      - {transformers: facebook/dinov2-small, input_size: auto}
  corrupted:          # a mix, of which each batch gets one
    based_on: backbones
    train: {freeze: batch_norm}    # the whole backbone learns
    augment:
      - one_of:
          - patch_gaussian: {width: 150%, sigma: 0.5}
          - bass: {gamma: 0.75}
          - prime: {strength: 0.5}
          - corrupt: {probability: 0.75}
          - corrupt: {probability: 0.75}
  patch_gaussian:
    based_on: backbones
    train: {freeze: batch_norm}
    augment:
      - patch_gaussian: {width: 150%, sigma: 0.5}    # a list is a grid: width: [150%, 60%]
  bass:
    based_on: backbones
    train: {freeze: batch_norm}
    augment:
      - bass: {tau: e, gamma: 0.5}
search: {confirm: false}    # `pick` trains the pick again with more seeds
selection:
  metric: corruptions
  corruptions: {images: 45, spread: true}    # or name those that you expect: names: [blur, low_light]
  min_clean_accuracy: backbones - 2%         # at most two points below the most accurate probe
  accuracy: balanced  # the mean over classes, since real folders are uneven
  sigmas: [0.1, 0.3]
  # max_latency: 20ms # for one image on one thread of this machine; a slower model is not trained
final:
  corruptions: {images: 30, spread: true}
  attacks: []         # with a GPU, try: [{name: autoattack, norm: Linf, eps: 1/255, images: 200}]
