# A template: make a model that you have already trained more robust to blur and low light.
version: 1
name: my_model
data:
  source: photos
  image_size: 224     # the size that your model was trained at
  validation: 15%     # held out for selection, unless there is a `val` folder
  test: 20%           # held out for the final stage, unless there is a `test` folder
model:                # or {function: nets:make, weights: prod.pth, mean: [...], std: [...]}
  torchvision: resnet18
  weights: prod.pth
train:
  epochs: 4
  batch_size: 32
  optimizer: adamw
  lr: 5e-4            # low, since the weights are already good
  weight_decay: 0.01
  warmup_epochs: 1
families:
  blur:
    augment:
      - transform: {name: torchvision.GaussianBlur, kernel_size: 13, sigma: [[0.5, 3.0]], probability: 0.5}
  dark:
    augment:
      - transform: {name: torchvision.ColorJitter, brightness: [[0.2, 1.0]], probability: 0.5}
      - gaussian: {sigma: 0.05}
  blur_dark:
    augment:
      - transform: {name: torchvision.GaussianBlur, kernel_size: 13, sigma: [[0.5, 3.0]], probability: [0.25, 0.5]}
      - transform: {name: torchvision.ColorJitter, brightness: [[0.2, 1.0]], probability: 0.5}
      - gaussian: {sigma: 0.05}
  prime:
    augment:
      - prime: {strength: 0.1}
selection:
  metric: corruptions
  corruptions: {names: [blur, low_light], images: 40, spread: true}
  min_clean_accuracy: original - 2%
final:
  corruptions: {names: [blur, low_light], images: 200, spread: true}
  attacks: []
