"""One file for each kind of model, and what they share: training, promotion, serving and transfer."""
