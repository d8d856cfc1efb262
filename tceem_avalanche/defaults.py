"""The fixed numbers that shape the default's answer.

`benchmarks/choose_defaults.py` chooses them on validation data, one setting for all streams.
"""

#: What a record has measured is smoothed as if this many more samples had shown the neutral value.
PRIOR_SAMPLES = 20.0
#: Kept for the classes that a domain has never shown. It is a floor for safety, and not tuned.
RESERVE = 0.015
#: Every variance is raised by this share of their mean.
VARIANCE_FLOOR = 0.03

#: A large task's summary and in-domain model see so many samples a class, on average. A cluster
#: keeps so many directions. `benchmarks/summary_size.py` shows what more of either would gain.
CLASS_ROWS, CLUSTER_RANK = 2000, 8
#: A cluster's own scatter counts against the pooled covariance as that of this many samples.
CLUSTER_PRIOR = 50.0
#: The degrees of freedom of a cluster's Student-t density.
CLUSTER_FREEDOM = 30.0
#: The weight of a cluster's log-volume in its density, where independent features would give 1.
CLUSTER_VOLUME = 0.6
#: A cluster's log-density is divided by this, for the same reason.
CLUSTER_TEMPERATURE = 4.0

#: In the draws, one class of one domain counts as its size to this power.
SIZE_POWER = 0.25
#: The share of a domain's draws that stand for classes which it lacks, over the share of those.
IMPUTED_SHARE = 0.5
#: The discriminant's mean of a class in a domain leans on the other domains as on so many samples.
CELL_PRIOR = 60.0
#: Each draw moves by this much of the way in which domains differ.
DOMAIN_JITTER = 0.5

#: The Gaussian kernel is exp(-this × squared distance / mean squared distance from the centre).
KERNEL_SHARPNESS = 0.6
#: The ridge penalty for each draw.
KERNEL_PENALTY = 1e-3
#: The kernel's outputs become logits by a measured factor, which is at most this.
KERNEL_GAIN = 16.0

#: A group of a table's rows leans on its record's histograms as if this many rows had shown them.
GROUP_PRIOR = 10.0
