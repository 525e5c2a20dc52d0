# Adversarial training inside a patch, picked by PGD accuracy: WRN-28-10 on CIFAR-10, as in Lopes et al.
# The paper picks W 19.
version: 1
name: cifar10_patch_pgd
data: {source: cifar10, validation: 0}
model: wrn-28-10
train: {epochs: 200, batch_size: 128, lr: 0.1, weight_decay: 5e-4, schedule: cosine}
families:
  patch_pgd:
    train:
      adversarial: {objective: patch_pgd, eps: 8/255, steps: 7, step_size: 2/255, width: [12, 16, 19, 25]}
  pgd:
    train:
      adversarial: {objective: pgd_at, eps: 8/255, steps: 7, step_size: 2/255}
selection:
  # The paper's Z is on the test set, after training on every training image.
  min_clean_accuracy: 90%
  metric: pgd
  pgd: {eps: 8/255, steps: 7}
  split: test
final:
  corruptions: {source: official}
  attacks:
    - {name: autoattack, norm: Linf, eps: [2/255, 8/255], images: 1000}
