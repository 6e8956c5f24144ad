/* One write and one read on verbs with no runtime on top, to count the packets that they take.
 *
 *   bare ADDRESS            prints a line that names its memory, and serves until its input ends
 *   bare ADDRESS THAT_LINE  for each line of input, writes 8 bytes there, reads one, and says so
 */
#include <poll.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call)                                                                         \
  do {                                                                                      \
    long status = (call);                                                                   \
    if (status < 0) fprintf(stderr, "%s: %s\n", #call, fi_strerror((int)-status)), exit(1); \
  } while (0)

static struct fid_cq *queue;
static int completed;
static char memory[16];
static struct {
  char name[64];
  uint64_t key, base;
} card;

static void progress(void) {
  struct fi_cq_entry entry;
  ssize_t count = fi_cq_read(queue, &entry, 1);
  if (count == -FI_EAGAIN) return;
  CHECK(count);
  completed++;
}

#define POST(call)                                      \
  do {                                                  \
    ssize_t posted;                                     \
    while ((posted = (call)) == -FI_EAGAIN) progress(); \
    CHECK(posted);                                      \
  } while (0)

int main(int argc, char **argv) {
  struct fi_info *hints = fi_allocinfo(), *info;
  hints->caps = FI_MSG | FI_RMA;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->fabric_attr->prov_name = strdup("verbs;ofi_rxm");
  setenv("FI_UNIVERSE_SIZE", "16", 0);
  CHECK(fi_getinfo(FI_VERSION(1, 11), argv[1], NULL, FI_SOURCE, hints, &info));

  struct fid_fabric *fabric;
  struct fid_domain *domain;
  struct fid_av *addresses;
  struct fid_ep *endpoint;
  struct fid_mr *region;
  CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
  CHECK(fi_domain(fabric, info, &domain, NULL));
  CHECK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &addresses, NULL));
  CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &queue, NULL));
  CHECK(fi_endpoint(domain, info, &endpoint, NULL));
  CHECK(fi_ep_bind(endpoint, &addresses->fid, 0));
  CHECK(fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT | FI_RECV));
  CHECK(fi_enable(endpoint));
  uint64_t access = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
  CHECK(fi_mr_reg(domain, memory, sizeof memory, access, 0, 0, 0, &region, NULL));

  unsigned char *bytes = (unsigned char *)&card;
  if (argc == 2) {
    CHECK(fi_getname(&endpoint->fid, card.name, &(size_t){sizeof card.name}));
    card.key = fi_mr_key(region), card.base = (uintptr_t)memory;
    for (size_t at = 0; at < sizeof card; at++) printf("%02x", bytes[at]);
    puts(""), fflush(stdout);
    while (poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, 10) == 0) progress();
    return 0;
  }

  for (size_t at = 0; at < sizeof card; at++) sscanf(argv[2] + 2 * at, "%2hhx", &bytes[at]);
  fi_addr_t peer;
  CHECK(fi_av_insert(addresses, card.name, 1, &peer, 0, NULL));
  void *descriptor = fi_mr_desc(region);
  for (char line[80]; fgets(line, sizeof line, stdin); completed = 0) {
    POST(fi_write(endpoint, memory, 8, descriptor, peer, card.base, card.key, NULL));
    POST(fi_read(endpoint, memory + 8, 1, descriptor, peer, card.base, card.key, NULL));
    while (completed < 2) progress();
    puts("{}"), fflush(stdout);
  }
  return 0;
}
