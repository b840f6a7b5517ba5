"""A network in other forms: the spiking one as C or NIR, and the float one for other runtimes."""
