"""The endings of image files."""

SLIDE_SUFFIXES = (".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".vmu", ".bif", ".svslide", ".dcm", ".czi", ".avs")
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".ptif", ".ptiff", ".qptiff")
PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".dib", ".webp", ".gif", ".avif"),
    *(".jp2", ".j2k", ".jpf", ".jpx"),
)
# Listed although no reader takes them, so that they are reported as skipped and do not vanish.
OTHER_IMAGE_SUFFIXES = (
    *(".vsi", ".isyntax", ".i2syntax", ".kfb", ".sdpc", ".tmap", ".mds", ".mdsx", ".ibl", ".dicom"),  # Scanners
    *(".nd2", ".lif", ".lsm", ".oib", ".oif", ".oir", ".ims", ".zvi", ".im3"),  # Microscopes
    *(".heic", ".heif", ".hif", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf"),  # Cameras
    *(".psd", ".psb", ".xcf", ".jxl", ".jxr", ".ppm", ".pgm", ".pnm", ".tga", ".exr"),  # Editors
)
