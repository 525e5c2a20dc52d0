# A 7 × 7 grid of short trials, for the benchmarks of whole searches.
# One seed and the paper's metric, as in the script and the saved grids.
data: {source: cifar10, train_limit: 6000, validation: 2000, test_limit: 100}
train: {epochs: 6, batch_size: 64, lr: 0.05, warmup_epochs: 1}
families:
  patch_gaussian:
    augment:
      - patch_gaussian: {width: [4, 8, 12, 16, 20, 26, 32], sigma: [0.05, 0.1, 0.2, 0.3, 0.5, 0.8, 1.2]}
search: {confirm: false}
selection: {metric: relative, min_clean_accuracy: baseline - 2%}
final: {corruptions: null, attacks: []}
