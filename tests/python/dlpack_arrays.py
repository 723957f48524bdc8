"""Arrays of a library that visops knows only by DLPack."""


class Opaque:
    """Its library cannot import."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class Legacy(Opaque):
    """It speaks the protocol from before version 1."""

    def __dlpack__(self, stream=None):
        return self._array.__dlpack__(stream=stream)
