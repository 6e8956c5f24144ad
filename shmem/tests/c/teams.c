/* Making teams, and contexts that number PEs as their team does. */
#include "check.h"

static void a_negative_stride_reverses_the_pes(void) {
    static int cell;
    shmem_team_t reversed, found;
    shmem_team_config_t config = {3}, kept;
    shmem_ctx_t context;
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, pes - 1, -1, pes, &config, SHMEM_TEAM_NUM_CONTEXTS, &reversed) == 0);
    CHECK(shmem_team_my_pe(reversed) == pes - 1 - me && shmem_team_translate_pe(reversed, 0, SHMEM_TEAM_WORLD) == pes - 1);
    CHECK(shmem_team_get_config(reversed, SHMEM_TEAM_NUM_CONTEXTS, &kept) == 0 && kept.num_contexts == 3);
    CHECK(shmem_team_create_ctx(reversed, 0, &context) == 0 && shmem_ctx_get_team(context, &found) == 0 && found == reversed);
    shmem_p(context, &cell, me, me);
    /* It completes the operations of the team's contexts. */
    shmem_team_destroy(reversed);
    shmem_sync(SHMEM_TEAM_WORLD);
    CHECK(cell == pes - 1 - me);
}

static void a_grid_has_rows_and_columns(void) {
    shmem_team_t row, column;
    CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, 2, NULL, 0, &row, NULL, 0, &column) == 0);
    CHECK(shmem_team_my_pe(row) == me % 2 && shmem_team_my_pe(column) == me / 2);
    CHECK(shmem_team_n_pes(column) == (pes + 1 - me % 2) / 2);
    shmem_team_destroy(row);
    shmem_team_destroy(column);
}

static void what_the_specification_lets_fail_returns_an_error(void) {
    shmem_team_t team, other;
    shmem_ctx_t context;
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 0, 1, NULL, 0, &team) == 0 && (team == SHMEM_TEAM_INVALID) == (me > 0));
    shmem_team_destroy(team);
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, 1, pes, NULL, 0, &team) != 0 && team == SHMEM_TEAM_INVALID);
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 0, 2, NULL, 0, &team) != 0);
    CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, 0, NULL, 0, &team, NULL, 0, &other) != 0 && other == SHMEM_TEAM_INVALID);
    CHECK(shmem_team_create_ctx(team, 0, &context) != 0 && context == SHMEM_CTX_INVALID);
    CHECK(shmem_team_my_pe(team) == -1 && shmem_team_translate_pe(SHMEM_TEAM_WORLD, pes, SHMEM_TEAM_WORLD) == -1);
    shmem_ctx_quiet(context);
    shmem_ctx_destroy(context);
}

void check_teams(void) {
    a_negative_stride_reverses_the_pes();
    a_grid_has_rows_and_columns();
    what_the_specification_lets_fail_returns_an_error();
}
