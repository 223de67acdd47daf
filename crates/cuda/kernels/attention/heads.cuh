// The batch and head of a result, and those of its operands. Successive heads may share one of an operand, as with
// grouped queries, and an operand's batches may repeat, as the masks of an image's windows do.

enum Role { QUERY, KEY, VALUE, MASK };

struct Head {
  int batch, head;

  INLINE Head(const Params& p, u32 index) { head = p.heads.take(index), batch = index; }
  INLINE int batch_of(const Params& p, Role role) const {
    u32 rest = batch;
    return p.operand_batches[role].take(rest);
  }
  INLINE int head_of(const Params& p, Role role) const { return p.sharing_heads[role].divide(head); }
  INLINE const Element* matrix(const Params& p, Role role, const Tensor<Element, 4>& operand) const {
    return operand.at({batch_of(p, role), head_of(p, role), 0, 0});
  }
  INLINE int result_row(const Params& p, int query) const { return (batch * p.heads.value + head) * p.queries + query; }
};

// Scores are kept in powers of two. A query whose keys are all masked takes their mean.
INLINE float mask_term(float mask) { return LOG2_E * fmaxf(mask, -1e38f); }
