// A Fe-NODE's step and Jacobian as an acados dynamics function, written for speed: sizes are
// constants, the units are the contiguous axis, and the network is differentiated in reverse.
// The includes, sizes and weights are put in front of this text.

#define V (N + M)
#define EACH(i, count) for (int i = 0; i < (count); i++)
typedef double quad __attribute__((vector_size(32), aligned(8)));

// out[rows][columns] += in[rows][inner] w[inner][columns]; columns is a multiple of 16.
static inline __attribute__((always_inline)) void add_product(
    int rows, int inner, int columns, const double *in, const double *w, double *out) {
  const int tall = rows % 3 == 0 ? 3 : rows % 2 == 0 ? 2 : 1;
  const int wide = tall == 1 && columns % 32 == 0 ? 8 : 4;
  for (int r = 0; r < rows; r += tall)
    for (int c = 0; c < columns; c += 4 * wide) {
      quad sum[3][8];
      EACH(i, tall) EACH(j, wide) sum[i][j] = ((quad *)(out + (r + i) * columns + c))[j];
      EACH(k, inner) EACH(i, tall) EACH(j, wide)
        sum[i][j] += in[(r + i) * inner + k] * ((const quad *)(w + k * columns + c))[j];
      EACH(i, tall) EACH(j, wide) ((quad *)(out + (r + i) * columns + c))[j] = sum[i][j];
    }
}

static inline void squash(double *units, double *slopes) {
  EACH(j, H) {
    double shrink = 1 / sqrt(1 + units[j] * units[j]);
    units[j] *= shrink, slopes[j] = shrink * shrink * shrink;
  }
}

static inline void field(const double *point, double *rate, double slopes[N][V]) {
  double z[V], f[F] = {1}, first[H] = {0}, first_slopes[H], back[N][H], in_f[N][F];
  int term = 1 + V;
  EACH(i, V) f[1 + i] = z[i] = (point[i] - centre[i]) * shrink[i];
  EACH(i, V) for (int j = i; j < V; j++) f[term++] = z[i] * z[j];
  add_product(1, F, H, f, layer0_t, first);
  squash(first, first_slopes);
#if LAYERS == 2
  double last[H], last_slopes[H], top[N][H];
  EACH(j, H) last[j] = bias[j];
  add_product(1, H, H, first, layer1_t, last);
  squash(last, last_slopes);
  EACH(i, N) EACH(j, H) top[i][j] = from_units[i * H + j] * last_slopes[j], back[i][j] = 0;
  add_product(N, H, H, top[0], layer1, back[0]);
  EACH(i, N) EACH(j, H) back[i][j] *= first_slopes[j];
#else
  double *last = first;
  EACH(i, N) EACH(j, H) back[i][j] = from_units[i * H + j] * first_slopes[j];
#endif
  EACH(i, N) EACH(j, F) in_f[i][j] = from_features[i * F + j];
  add_product(N, H, F, back[0], layer0, in_f[0]);
  EACH(r, N) {
    double sum = 0;
    EACH(j, F) sum += from_features[r * F + j] * f[j];
    EACH(j, H) sum += from_units[r * H + j] * last[j];
    rate[r] = sum, term = 1 + V;
    EACH(i, V) slopes[r][i] = in_f[r][1 + i];
    EACH(i, V) for (int j = i; j < V; j++, term++)
      slopes[r][i] += in_f[r][term] * z[j], slopes[r][j] += in_f[r][term] * z[i];
    EACH(i, V) slopes[r][i] *= shrink[i];
  }
}

int fenode_step_and_jacobian(void **in, void **out, void *parameters) {
  static const double rule[5][4] = {{0}, {1. / 3}, {-1. / 3, 1}, {1, -1, 1}, {.125, .375, .375, .125}};
  struct blasfeo_dvec_args *x = in[0], *u = in[1], *next = out[0];
  struct blasfeo_dmat_args *jacobian = out[1];
  double point[V], k[4][N], dk[4][N][V], dx[N][V], slopes[N][V];
  EACH(j, M) point[N + j] = BLASFEO_DVECEL(u->x, u->xi + j);
  EACH(stage, 5) {
    EACH(i, N) {
      point[i] = BLASFEO_DVECEL(x->x, x->xi + i);
      EACH(j, V) dx[i][j] = i == j;
      EACH(s, stage) {
        point[i] += DT * rule[stage][s] * k[s][i];
        EACH(j, V) dx[i][j] += DT * rule[stage][s] * dk[s][i][j];
      }
    }
    if (stage == 4) break;
    field(point, k[stage], slopes);
    EACH(i, N) {
      EACH(j, V) dk[stage][i][j] = j < N ? 0 : slopes[i][j];
      EACH(q, N) EACH(j, V) dk[stage][i][j] += slopes[i][q] * dx[q][j];
    }
  }
  EACH(i, N + MEMORY) {  // the Jacobian is transposed, with the inputs first
    BLASFEO_DVECEL(next->x, next->xi + i) = point[i];
    EACH(j, V + MEMORY)
      BLASFEO_DMATEL(jacobian->A, jacobian->ai + j, jacobian->aj + i) =
          j >= V ? 0 : i >= N ? i - N == j : dx[i][j < M ? N + j : j - M];
  }
  return 0;
}

int fenode_step(void **in, void **out, void *parameters) { return 1; }  // needs no line search
