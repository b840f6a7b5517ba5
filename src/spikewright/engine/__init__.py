"""The compiled CPU engine and the tensor engine, which give identical spikes."""
