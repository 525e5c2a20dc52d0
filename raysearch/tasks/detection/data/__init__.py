"""Images with boxes around their objects: read from COCO, Pascal VOC or YOLO files, checked and served."""
