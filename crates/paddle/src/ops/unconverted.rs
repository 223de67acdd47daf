//! The forward operators of Paddle 2.6 and 3.3 that have no converter, and why.

/// A reason, and the operators that it holds for. A `*` stands for any ending.
pub const UNCONVERTED: &[(&str, &str)] = &[
    (
        "it serves only training, as an optimiser, initialiser, sampler of targets, metric or training loss",
        "accuracy adadelta adagrad adam adamax adamw asgd auc average_accumulates bipartite_match \
         bpr_loss cal_aux_loss check_finite_and_unscale chunk_eval class_center_sample coalesce_tensor \
         cross_entropy_with_softmax_bwd_w_downcast decayed_adagrad detection_map dgc dgc_clip_by_norm \
         dgc_momentum dpsgd edit_distance fake_init fsp ftrl fused_adam fused_batch_norm_act \
         fused_bn_add_activation fused_dconv_drelu_dbn fused_scale_bias_add_relu \
         fused_scale_bias_relu_conv_bn fused_swiglu_weighted_bwd generate_mask_labels \
         generate_proposal_labels get_tensor_from_selected_rows hierarchical_sigmoid hsigmoid_loss \
         identity_loss lamb lars_momentum linear_chain_crf margin_cross_entropy merge_selected_rows \
         merged_adam merged_momentum mine_hard_examples modified_huber_loss momentum nadam nce \
         positive_negative_pair pow2_decay_with_linear_warmup precision_recall proximal_gd radam \
         rank_loss resnet_basic_block resnet_unit retinanet_target_assign rmsprop rpn_target_assign rprop \
         seed sgd shuffle_batch sparse_momentum teacher_student_sigmoid_loss truncated_gaussian_random \
         update_loss_scaling warpctc warprnnt yolo_loss yolov3_loss",
    ),
    (
        "it talks to other processes; export the model from one process",
        "all_gather all_reduce all_to_all alltoall barrier broadcast c_* comm_init_all dist_concat \
         distributed_* fetch_barrier global_gather global_scatter heter_listen_and_serv listen_and_serv \
         mp_allreduce_sum p_recv* p_send* partial_allgather partial_recv partial_send pull_* push_* \
         recv_v2 reduce reduce_scatter send send_and_recv send_barrier send_v2 sync_calc_stream \
         sync_comm_stream",
    ),
    (
        "it reads files, handles text or runs Python, which a graph of tensors cannot; do that outside the model",
        "create_double_buffer_reader create_py_reader decode_jpeg dequeue enqueue faster_tokenizer load \
         load_combine py_func pylayer queue_generator read read_file run_program save save_combine",
    ),
    (
        "it is made by Paddle Inference's own optimiser; convert the model as it was exported",
        "add_group_norm_silu ap_* attention_lstm conv2d_fusion copy_to fused_conv2d_add_act \
         fused_elementwise_* fused_elemwise_* fused_embedding_* fused_fc_elementwise_layernorm \
         fused_matmul fused_softplus fused_token_prune fused_transpose fusion_* gemm_epilogue \
         max_pool2d_v2 multi_gru multihead_matmul npu_identity onednn_to_paddle_layout quant_linear \
         self_dp_attention shadow_* skip_layernorm squeeze_excitation_block trans_layout transfer_dtype \
         transfer_layout yolo_box_head yolo_box_post",
    ),
    (
        "it belongs to oneDNN's own INT8 kernels; convert the quantized model from before that step",
        "dequantize quantize requantize",
    ),
    (
        "it has only a GPU kernel, so there is no result to check a conversion against; export the model without fused layers",
        "apply_per_channel_scale assign_pos batch_fc batched_gemm bilateral_slice blha_get_max_len \
         block_multihead_attention build_src_rank_and_local_expert_id calc_reduced_attn_scores \
         correlation cudnn_lstm dropout_nd expand_modality_expert_id fast_ln fast_rms_norm \
         flash_attn_unpadded flash_attn_v3* flash_attn_varlen_qkvpacked flashmask_* fp8_* \
         fused_act_dequant fused_attention fused_bias_* fused_dot_product_attention fused_dropout_add \
         fused_feedforward fused_gate_attention fused_gemm_epilogue fused_multi_transformer* \
         fused_partial_rope fused_rms_norm_* fused_rotary_position_embedding fused_seqpool_cvm \
         fused_softmax_mask* fused_stack_* fused_transpose_* fused_weighted_swiglu_act_quant int_bincount \
         limit_by_capacity masked_multihead_attention moe* number_count prune_gate_by_capacity \
         qkv_unpack_mha random_routing rank_attention restrict_nonzero sparse_attention top_p_sampling \
         unzip variable_length_memory_efficient_attention",
    ),
    (
        "its weights are packed for one GPU architecture; export the float model, or one quantized by `WeightQuantization`",
        "llm_int8_linear weight_dequantize weight_only_linear weight_quantize",
    ),
    (
        "it needs an iterative factorisation, whose signs and order are LAPACK's own",
        "eig eigh eigvals eigvalsh lstsq lu lu_solve lu_unpack matrix_rank* qr svd svdvals",
    ),
    (
        "it needs the bits of a number, or a view of another tensor's memory",
        "as_strided hash index_elementwise_* index_select_strided lookup_table_dequant nextafter \
         pyramid_hash set tensor_unfold view_*",
    ),
    (
        "it needs sequences inside sequences, or Paddle 1.x's step-by-step RNN blocks; export with Paddle 2's layers",
        "array_to_lod_tensor beam_search beam_search_decode lod_rank_table lod_tensor_to_array \
         match_matrix_tensor max_sequence_len merge_lod_tensor* recurrent reorder_lod_tensor_by_rank \
         select_output shrink_rnn_memory split_lod_tensor var_conv_2d",
    ),
    (
        "it draws from a distribution or samples a graph in a way that the IR's two generators do not cover",
        "binomial dirichlet exponential fractional_max_pool2d fractional_max_pool3d gaussian_inplace \
         graph_khop_sampler graph_reindex graph_sample_neighbors poisson random reindex_graph sampling_id \
         standard_gamma tdm_sampler uniform_inplace uniform_random_batch_size_like uniform_random_inplace \
         weighted_sample_neighbors",
    ),
    (
        "it only checks or manages the run, and gives nothing that a model should read",
        "accuracy_check alloc_float_status assert check_memory_continue check_numerics clear_float_status \
         copy_cross_scope delete_var disable_check_model_nan_inf enable_check_model_nan_inf \
         get_float_status get_places nop",
    ),
    (
        "it is rare, and its converter has not been written",
        "add_position_encoding box_decoder_and_assign deformable_psroi_pooling fill_zeros_like2 gammaincc \
         interp_antialias locality_aware_nms ones ones_like polygamma range_v2 retinanet_detection_output \
         similarity_focus sparse_weight_embedding spp tdm_child unique_with_counts variance zeros \
         zeros_like",
    ),
];

pub(crate) fn why_unconverted(kind: &str) -> Option<&'static str> {
    let kind = kind.trim_end_matches('_');
    let is_listed = |name: &str| name.strip_suffix('*').map_or(name == kind, |start| kind.starts_with(start));
    UNCONVERTED.iter().find(|(_, names)| names.split(' ').any(is_listed)).map(|&(reason, _)| reason)
}
