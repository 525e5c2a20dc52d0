# PGD-AT, TRADES and MART, with and without BaSS: ResNet-18 on CIFAR-100, with the recipe of Lin et al.
# The paper also uses wrn-34-10.
version: 1
name: cifar100_bass_adversarial
data: {source: cifar100, validation: 1000}
model: resnet18
train: {epochs: 110, batch_size: 128, lr: 0.1, weight_decay: 5e-4, schedule: step, milestones: [100, 105]}
families:
  pgd_at:
    train:
      adversarial: &pgd_at {objective: pgd_at, eps: 8/255, steps: 10, step_size: 2/255}
  trades:
    train:
      adversarial: &trades {objective: trades, eps: 8/255, steps: 10, step_size: 2/255}
  mart:
    train:
      adversarial: &mart {objective: mart, eps: 8/255, steps: 10, step_size: 2/255}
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
  pgd: {eps: 8/255, steps: 10}
final:
  corruptions: {source: official}
  attacks:
    - {name: autoattack, norm: Linf, eps: 8/255, images: 10000}
    - {name: pgd, norm: Linf, eps: 8/255, steps: 20, images: 10000}
    - {name: cw, norm: Linf, eps: 8/255, steps: 20, images: 10000}
