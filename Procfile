worker: tendril serve
