// What the kernels of products.h share. Needs views.inc, activations.inc and weights.inc.
#include "backends/portable/kernels/products.h"

// Some rows of a projection.
STRUCT(Stripe) {
  Projection of;
  int first_row;  // past the projection's rows for a stripe that does not exist
};

// Stripes of `height` rows count through the projections in turn, or through `a` alone if the product is gated.
FUNCTION Stripe stripe_at(ProductParameters p, int index, int height) {
  Stripe stripe;
  stripe.of = p.a;
  stripe.first_row = index * height;
  if (p.gated == 0 && p.b.rows > 0 && stripe.first_row >= p.a.rows) {
    stripe.of = p.b;
    stripe.first_row -= (p.a.rows + height - 1) & -height;
    if (p.c.rows > 0 && stripe.first_row >= p.b.rows) {
      stripe.of = p.c;
      stripe.first_row -= (p.b.rows + height - 1) & -height;
    }
  }
  return stripe;
}

// The tile that holds `row`, or the last one.
FUNCTION Address tile_of(Format f, ProductParameters p, Projection projection, int matrix, int row) {
  const i64 tile = i64(matrix) * tiles_in(projection.rows) + min(row, projection.rows - 1) / kTileRows;
  return tile_at(f, projection.weights, runs_in(p.columns), tile);
}

// Where axis 1 counts the tokens and axis 2 the batches.
FUNCTION int chosen_matrix(ProductParameters p) {
  if (is_null(p.ids)) return p.first_matrix + (p.matrices == 1 ? 0 : group_index(2) / p.share);
  const int id = load_i32(p.ids, i64(group_index(1)) * p.batches + group_index(2));
  return id < p.matrices ? max(id, -1) : -1;
}

FUNCTION Address input_row(ProductParameters p, int token, int batch) {
  return p.x + 4 * (token * p.x_token_stride + batch * p.x_batch_stride);
}

FUNCTION Row float_row(ProductParameters p, Address data, i64 first, int count) {
  Row row;
  row.data = data + 4 * first;
  row.count = count;
  row.stride = 4;
  row.coding = kAsWord;
  row.aligned = p.aligned != 0;
  return row;
}

FUNCTION vec4 biased(ProductParameters p, Projection projection, int matrix, int row, vec4 y) {
  if (is_null(projection.bias)) return y;
  return y + load_four(float_row(p, projection.bias, i64(matrix) * projection.rows, projection.rows), row);
}

FUNCTION float activated(ProductParameters p, float y, float up) {
  if (p.activation == kClampedSwiglu) return clamped_swiglu(y, up);
  return activate(p.activation & 3, 0.0f, 0.0f, y) * up;
}

// Applies all that follows the products of rows `row` to row + 3, a multiple of 4, and stores those that exist.
// `up` counts only if the product is gated. A matrix of -1 gives zeros.
FUNCTION void finish_four(ProductParameters p, Projection projection, int matrix, int token, int batch, int row, vec4 y,
                          vec4 up) {
  const i64 first = token * projection.token_stride + batch * p.output_batch_stride;
  y = biased(p, projection, max(matrix, 0), row, y);
  if (p.activation != kNoActivation) {
    up = p.gated != 0 ? biased(p, p.b, max(matrix, 0), row, up) : all_four(1.0f);
    y = vec4(activated(p, y.x, up.x), activated(p, y.y, up.y), activated(p, y.z, up.z), activated(p, y.w, up.w));
  }
  if (!is_null(p.residual)) y += load_four(float_row(p, p.residual, first, projection.rows), row);
  store_four(float_row(p, projection.result, first, projection.rows), row, matrix < 0 ? all_four(0.0f) : y);
}

// The tokens that a group of a tiled kernel takes: `count` entries from `first` on.
STRUCT(TokenTile) { int matrix, first, count; };

// Axis 0 counts the tiles of `side` tokens, and axis 2 the batches.
FUNCTION TokenTile token_tile(ProductParameters p, int side) {
  TokenTile tile;
  if (is_null(p.order)) {
    tile.matrix = p.first_matrix + group_index(2) / p.share;
    tile.first = group_index(0) * side;
    tile.count = min(side, p.tokens - tile.first);
  } else {
    const uvec4 words = load_uvec4(p.tiles, group_index(0));
    tile.matrix = int(words.x);
    tile.first = int(words.y);
    tile.count = int(words.z);
  }
  return tile;
}

STRUCT(Entry) { int token, batch; };

FUNCTION Entry entry_of(ProductParameters p, TokenTile tile, int i) {
  Entry entry;
  entry.token = tile.first + i;
  entry.batch = group_index(2);
  if (!is_null(p.order)) {
    const int choice = load_i32(p.order, tile.first + i);
    entry.token = choice / p.batches;
    entry.batch = choice - entry.token * p.batches;
  }
  return entry;
}
