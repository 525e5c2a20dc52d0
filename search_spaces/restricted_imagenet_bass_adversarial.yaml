# PGD-AT, TRADES and MART, with and without BaSS: ResNet-50 on Restricted ImageNet, as in Lin et al.
# This data set has no official corruptions, so they are generated.
version: 1
name: restricted_imagenet_bass_adversarial
data:
  source: restricted_imagenet
  root: imagenet    # your copy: train/<wnid>/ and val/<wnid>/
  image_size: 64    # the paper also uses 128
  validation: 1000
model: resnet50
train: {epochs: 100, batch_size: 256, lr: 0.1, weight_decay: 1e-4, schedule: step, milestones: [30, 60, 90]}
families:
  pgd_at:
    train:
      adversarial: &pgd_at {objective: pgd_at, eps: 4/255, steps: 10, step_size: 1/255}
  trades:
    train:
      adversarial: &trades {objective: trades, eps: 4/255, steps: 10, step_size: 1/255}
  mart:
    train:
      adversarial: &mart {objective: mart, eps: 4/255, steps: 10, step_size: 1/255}
  # The paper attacks the balanced image, which says nothing of a perturbed input. Its rows are labelled.
  pgd_at_bass:
    train: {adversarial: *pgd_at, balance: {threat_model: after_balancing}}
  trades_bass:
    train: {adversarial: *trades, balance: {threat_model: after_balancing}}
  mart_bass:
    train: {adversarial: *mart, balance: {threat_model: after_balancing}}
  # The usual threat model: the attack goes through the balancing layer.
  pgd_at_through_bass:
    train: {adversarial: *pgd_at, balance: {threat_model: input}}
selection:
  min_clean_accuracy: baseline - 25%   # adversarial training costs much clean accuracy
  metric: pgd
  pgd: {eps: 4/255, steps: 10}
final:
  corruptions: {source: generated}
  attacks:
    - {name: autoattack, norm: Linf, eps: 4/255, images: 10000}
    - {name: pgd, norm: Linf, eps: 4/255, steps: 20, images: 10000}
    - {name: cw, norm: Linf, eps: 4/255, steps: 20, images: 10000}
