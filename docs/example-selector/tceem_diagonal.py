from tceem_avalanche import InDomainModel


class Diagonal(InDomainModel):
    """Minus the distance to the task's mean, in units of each feature's deviation."""

    def __init__(self, floor: float = 0.01):
        self.floor = floor

    def fit(self, samples):
        self.mean = samples.features.mean(0)
        self.deviation = samples.features.std(0, correction=0) + self.floor

    def score(self, samples):
        return -((samples.features - self.mean) / self.deviation).norm(dim=1)
