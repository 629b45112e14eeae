"""The endings of image files."""

SLIDE_SUFFIXES = (".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".vmu", ".bif", ".svslide", ".dcm", ".czi", ".avs")
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
PICTURE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".gif", ".jp2")
# Listed although no reader takes them, so that they are reported as skipped and do not vanish.
OTHER_IMAGE_SUFFIXES = (".heic", ".heif", ".avif", ".vsi", ".isyntax", ".nd2", ".lif", ".psd", ".dng", ".cr2", ".nef")
