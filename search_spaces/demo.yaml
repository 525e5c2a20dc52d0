# The whole pipeline in a minute or two, offline, on scikit-learn's handwritten digits.
version: 1
name: demo
data: {source: digits, image_size: 16, validation: 300}
model: small
train: {epochs: 8, batch_size: 64, lr: 0.05, flip: false, crop: false}
families:
  patch_gaussian:
    augment:
      - patch_gaussian: {width: [6, 12], sigma: [0.3, 1.0]}
  bass:
    augment:
      - bass: {tau: [e, 400], gamma: [0.25, 0.75]}
selection:
  min_clean_accuracy: baseline - 1%
final:
  corruptions: {images: 100, spread: true}
  attacks:
    - {name: autoattack, norm: Linf, eps: 48/255, images: 16}
    - {name: pgd, norm: Linf, eps: [8/255, 16/255, 32/255], images: 100}
