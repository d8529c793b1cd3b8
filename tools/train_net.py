#!/usr/bin/env python
"""Train and test from a config file. The same as `python -m starnet_d2.train_net`."""

from starnet_d2.train_net import main

if __name__ == "__main__":
    main()
