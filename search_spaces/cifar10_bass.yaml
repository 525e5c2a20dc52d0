# BaSS over τ and γ: ResNet-18 on CIFAR-10, with the recipe of Lin et al.
# The paper uses τ = e alone, and states no batch size.
version: 1
name: cifar10_bass
data: {source: cifar10, validation: 5000}
model: resnet18
train: {epochs: 200, batch_size: 128, lr: 0.1, weight_decay: 5e-4, schedule: cosine}
families:
  bass:
    augment:
      - bass: {tau: [1, e, 20, 400], gamma: [0.25, 0.5, 0.75]}
selection:
  metric: relative   # the Patch Gaussian paper's
  min_clean_accuracy: baseline - 0.5%
final:
  corruptions: {source: official, names: all}   # the paper averages all 19
  balanced_images: true
  attacks:
    - {name: autoattack, norm: Linf, eps: [1/255, 2/255, 8/255], images: 1000}
    - {name: pgd, norm: Linf, eps: [1/255, 2/255, 4/255, 8/255], steps: 20, images: 10000}
    - {name: cw, norm: Linf, eps: [1/255, 2/255, 4/255, 8/255], steps: 20, images: 10000}
