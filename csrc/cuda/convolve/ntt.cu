// The "ntt" engine: the product over the integers, by an incomplete transform mod a pseudo-Mersenne prime p.
//
// Layout   With L = ceil(n / 256) and y = x^L, an operand is L "pieces": polynomials in y of 256 coefficients. A warp
//          transforms one piece of each operand mod y^512 + 1, where nothing wraps. The first layer only copies a piece
//          into both branches, and a team of 16 threads does the other eight in registers (cuda/ntt/transform.cuh). The
//          leaves are polynomials mod x^L - zeta, which the L warps of a product multiply through shared memory.
// Exact    Both operands are centred mod q, and the product is lifted to the integers before the ring folds it. So it
//          is right if n * |a| * |b| is below p / 2, which the caller must know.
// Secrets  a, b and out. Branches and addresses depend only on sizes and the thread's position.
#include "cuda/convolve/engines.cuh"
#include "cuda/ntt/transform.cuh"

namespace torchkem::cuda {
namespace {

constexpr int kPrimeBits = 25, kP = (1 << kPrimeBits) - (1 << 12) + 1;
constexpr int kLowBits = (1 << kPrimeBits) - 1, kCarry = (1 << kPrimeBits) - kP;

using Transform = Ntt<kP, 512, 9, 68182>;
using Team = ntt::Team<Transform, 16, 16>;
using F = Team::F;
using Part = Team::Part;

constexpr int kPiece = 256, kPerLane = kPiece / kWarp;
constexpr int kMaxPieces = kMaxConvolution / kPiece, kMaxThreads = kMaxPieces * kWarp;
constexpr F::Factor kCarryFactor = F::factor(kCarry), kScale = F::factor(Transform::kScale);
constexpr F::Factor kScaledZeta = F::factor(int64_t{Transform::kScale} * Transform::zeta(1) % kP);

// A block takes as many polynomials of the result as it has warps for.
struct Pieces {
  int count, polys_per_block;
  Divider by_count, by_height;
};

// The step that reduce() takes, for x below 2^56 in size. The result is in (-p/4, 5p/2).
__device__ __forceinline__ int narrow(int64_t x) {
  return static_cast<int>(x & kLowBits) + F::multiply(static_cast<int>(x >> kPrimeBits), kCarryFactor);
}

// A value congruent to x in [-q/2, q/2), for x in [-q/2, 3q/2).
__device__ __forceinline__ int centred(int x, int q) { return x - (q & (((q - 1) >> 1) - x) >> 31); }

// Two tiles for each warp and branch: those of its piece of a and of b.
using Tiles = Team::Tile[2][2 * kMaxPieces];

// One warp's part in a product.
struct Member {
  Tiles& tiles;
  int first_warp, piece, pieces;
  int half = lane() / Team::kThreads;

  // Coefficients lane, lane + 32, ... of this piece of an operand.
  __device__ __forceinline__ void read(const Convolve& job, const IntegerPolys& polys, const uint8_t* poly, bool small,
                                       int (&values)[kPerLane]) const {
    read_residues(polys, poly, job.n, piece + pieces * lane(), pieces * kWarp, values);
    if (small) {
      job.q.specialised([&](const Modulus& q) {
        for (int& value : values) value = q.reduce_signed(static_cast<int8_t>(value));
      });
    }
    for (int& value : values) value = centred(value, job.q.value);
  }

  // Leaves the transforms in the tiles. One team takes a and the other b, a branch at a time.
  __device__ __forceinline__ void transform(const int (&a)[kPerLane], const int (&b)[kPerLane]) const {
    Part comb;
    TORCHKEM_UNROLL
    for (int i = 0; i < kPerLane; ++i) {
      int traded = __shfl_xor_sync(kAllLanes, half ? a[i] : b[i], Team::kThreads);
      comb[2 * i] = half ? traded : a[i];
      comb[2 * i + 1] = half ? b[i] : traded;
    }
    TORCHKEM_UNROLL
    for (int branch = 0; branch < 2; ++branch) {
      Team team(tiles[branch]);
      Part x;
      TORCHKEM_UNROLL
      for (int j = 0; j < 16; ++j) x[j] = comb[j];
      team.forward(x, branch);
      TORCHKEM_UNROLL
      for (int& value : x) value = F::reduce(value);
      team.write_run(x);
    }
  }

  // Coefficient `piece` of the product of each leaf in a run. From here on, each team takes one branch. A sum has at
  // most eight terms, of about 2^50 at most.
  __device__ __forceinline__ void multiply_leaves(Part& x) const {
    Team team(tiles[0]);
    const Team::Tile* pairs = tiles[half] + 2 * first_warp;
    int64_t sums[16] = {};
    auto add_terms = [&](int begin, int end, int degree) {
#pragma unroll 1
      for (int i = begin; i < end; ++i) {
        Part a, b;
        team.read_run(pairs[2 * i], a);
        team.read_run(pairs[2 * (degree - i) + 1], b);
        TORCHKEM_UNROLL
        for (int j = 0; j < 16; ++j) sums[j] += int64_t{a[j]} * b[j];
      }
    };

    add_terms(piece + 1, pieces, piece + pieces);
    TORCHKEM_UNROLL
    for (int j = 0; j < 16; ++j) {
      // Neighbouring leaves are x^L - zeta and x^L + zeta.
      int parent = Transform::kLeaves / 2 + 8 * lane() + j / 2, wrapped = narrow(sums[j]);
      sums[j] = F::multiply(j % 2 ? -wrapped : wrapped, ntt::kZetas<Transform>.of[parent]);
    }
    add_terms(0, piece + 1, piece);
    TORCHKEM_UNROLL
    for (int j = 0; j < 16; ++j) x[j] = F::reduce(narrow(sums[j]));
  }

  // The product over the integers, in the place of tiles that are no longer needed.
  __device__ __forceinline__ int* product() const {
    static_assert(sizeof(Team::Tile) >= kPiece * sizeof(int));
    return reinterpret_cast<int*>(tiles[0] + 2 * first_warp);
  }

  // Writes this piece of it. The last layer joins the two branches.
  __device__ __forceinline__ void lift(Part& x) const {
    Team team(tiles[1]);
    team.inverse_unscaled(x, half);
    TORCHKEM_UNROLL
    for (int j = 0; j < 16; ++j) {
      int other = __shfl_xor_sync(kAllLanes, x[j], Team::kThreads);
      int value = F::multiply(x[j] + (half ? -other : other), half ? kScaledZeta : kScale);
      product()[piece + pieces * (kPiece * half + team.t + 16 * j)] = centred(value, kP);
    }
  }
};

// Adds one column's product to those before it.
__global__ void __launch_bounds__(kMaxThreads, 3)
    convolve_ntt(ConvolveNtt job, Pieces pieces, int column, uint32_t polys) {
  __shared__ Tiles tiles;
  // Warps past the last polynomial repeat it, so that all reach the barriers, but write nothing.
  int slot = pieces.by_count(warp_in_block()), first_warp = slot * pieces.count;
  uint32_t wanted = blockIdx.x * pieces.polys_per_block + slot;
  uint32_t poly = min(wanted, polys - 1), row = pieces.by_height(poly);
  int line = poly - row * job.height;
  Member member{tiles, first_warp, warp_in_block() - first_warp, pieces.count};

  int a[kPerLane], b[kPerLane];
  member.read(job, job.a, job.a.poly(row, job.entry(line, column)), false, a);
  member.read(job, job.b, job.b.poly(row, column), job.small, b);
  member.transform(a, b);
  __syncthreads();
  Part x;
  member.multiply_leaves(x);
  __syncthreads();
  member.lift(x);
  __syncthreads();
  if (wanted >= polys) return;

  // Fold by the ring's rule.
  const int *low = member.product(), *high = low + job.n;
  uint8_t* out = job.out.poly(row, line);
  job.q.specialised([&](const Modulus& q) {
    TORCHKEM_UNROLL
    for (int i = 0; i < kPerLane; ++i) {
      int k = kPiece * member.piece + kWarp * i + lane();
      int sum = k < job.n ? low[k] + job.ring.wrap(high[k], k > 0 ? high[k - 1] : 0) : 0;
      if (k < job.out.pitch) job.out.put(out, k, q.reduce_signed(sum + (column > 0 ? job.out.get(out, k) : 0)));
    }
  });
}

}  // namespace

template <>
void run(const ConvolveNtt& job, int64_t rows, Stream stream) {
  int count = ceil_div(job.n, kPiece), per_block = kMaxPieces / count, block = count * per_block * kWarp;
  int64_t polys = rows * job.height;
  for (int column = 0; column < job.depth; ++column) {
    launch(convolve_ntt, ceil_div(polys, per_block) * block, block, stream, job,
           Pieces{count, per_block, Divider::by(count), Divider::by(job.height)}, column, static_cast<uint32_t>(polys));
  }
}

}  // namespace torchkem::cuda
