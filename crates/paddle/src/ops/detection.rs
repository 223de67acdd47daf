//! Anchors, box decoding and region pooling.

mod anchors;
mod coding;
mod regions;

use crate::convert::Operator;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multi("prior_box", "input image -> boxes variances", anchors::prior_box),
    Operator::multi("density_prior_box", "input image -> boxes variances", anchors::density_prior_box),
    Operator::multi("anchor_generator", "input -> anchors variances", anchors::anchor_generator),
    Operator::multi("yolo_box", "x img_size -> boxes scores", coding::yolo_box),
    Operator::new("box_coder", "prior_box prior_box_var target_box -> output_box", coding::box_coder),
    Operator::new("box_clip", "input im_info -> output", coding::box_clip),
    Operator::new("iou_similarity", "x y -> out", coding::iou_similarity),
    Operator::new("roi_align", "x boxes|ROIs boxes_num|RoisNum -> out", regions::roi_align),
    Operator::new("roi_pool", "x boxes|ROIs boxes_num|RoisNum -> out arg_max", regions::roi_pool),
    Operator::new("psroi_pool", "x boxes|ROIs boxes_num|RoisNum -> out", regions::position_sensitive_pool),
    Operator::new("polygon_box_transform", "input -> output", coding::polygon_corners),
];
