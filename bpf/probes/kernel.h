// The kernel's types, cut down to the fields that the probes read. The loader finds their real
// offsets in the running kernel's BTF. A `___suffix` marks one of several layouts.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <linux/types.h>

#define PF_IO_WORKER 0x10
#define PF_WQ_WORKER 0x20
#define PF_KTHREAD 0x200000
#define TASK_WAKEKILL 0x100

#define REQ_F_FIXED_FILE (1 << 0)
#define REQ_F_IO_DRAIN (1 << 1)
#define REQ_F_LINKS (1 << 2 | 1 << 3)
#define REQ_F_FORCE_ASYNC (1 << 4)
#define REQ_F_CQE_SKIP (1 << 6)
#define IO_WQ_WORK_UNBOUND 4

#define S_IFMT 0170000
#define S_IFREG 0100000
#define S_IFBLK 0060000
#define S_IFDIR 0040000
#define S_IFCHR 0020000
#define EIO 5
#define ECANCELED 125

#if defined(__TARGET_ARCH_arm64)
#define O_DIRECT 0200000
#else
#define O_DIRECT 040000
#endif

#define REQ_OP_MASK 0xff
#define REQ_OP_READ 0
#define REQ_OP_WRITE 1

enum {
    OP_READV = 1,
    OP_WRITEV = 2,
    OP_FSYNC = 3,
    OP_READ_FIXED = 4,
    OP_WRITE_FIXED = 5,
    OP_SYNC_FILE_RANGE = 8,
    OP_FALLOCATE = 17,
    OP_READ = 22,
    OP_WRITE = 23,
    OP_FADVISE = 24,
    OP_SPLICE = 30,
    OP_TEE = 33,
    OP_URING_CMD = 46,
    OP_FTRUNCATE = 55,
    OP_READV_FIXED = 60,
    OP_WRITEV_FIXED = 61,
    OP_URING_CMD128 = 64,
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
    unsigned int inum;
};

struct pid_namespace {
    struct ns_common ns;
};

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

struct hlist_node {
    struct hlist_node *next;
};

struct hlist_head {
    struct hlist_node *first;
};

struct super_block {
    __u32 s_dev;
};

struct inode {
    unsigned short i_mode;
    struct super_block *i_sb;
    unsigned long i_ino;
    unsigned int i_nlink;
    __u32 i_rdev;
    __u32 i_generation;
    struct hlist_head i_dentry;
};

struct qstr {
    const unsigned char *name;
};

struct dentry {
    struct dentry *d_parent;
    struct qstr d_name;
    struct hlist_node d_alias;
};

// The link to its inode used to lie in a union with a name.
struct dentry___named {
    union {
        struct hlist_node d_alias;
    } d_u;
};

struct vfsmount {
    struct dentry *mnt_root;
};

struct mount {
    struct mount *mnt_parent;
    struct dentry *mnt_mountpoint;
    struct vfsmount mnt;
};

struct path {
    struct vfsmount *mnt;
    struct dentry *dentry;
};

struct file {
    struct inode *f_inode;
    unsigned int f_flags;
    struct path f_path;
};

struct address_space {
    struct inode *host;
};

struct page {
    struct address_space *mapping;
};

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct io_wq_work_node {
    struct io_wq_work_node *next;
};

struct io_wq_work_list {
    struct io_wq_work_node *first;
    struct io_wq_work_node *last;
};

struct io_wq_work {
    struct io_wq_work_node list;
};

struct io_worker {
    struct io_wq_work *cur_work;
};

struct io_wq_acct {
    unsigned int nr_workers;
    unsigned int max_workers;
    struct io_wq_work_list work_list;
};

struct io_wq {
    struct io_wq_acct acct[2];
};

// Before 6.4 a pool has one part for each NUMA node.
struct io_wqe_acct {
    unsigned int nr_workers;
    unsigned int max_workers;
    struct io_wq_work_list work_list;
};

struct io_wqe {
    struct io_wqe_acct acct[2];
};

struct io_wq___numa {
    struct io_wqe *wqes[0];
};

struct io_uring {
    __u32 head;
};

struct io_rings {
    struct io_uring sq;
    struct io_uring cq;
};

struct io_submit_link {
    struct io_kiocb *head;
};

struct io_submit_state {
    struct io_wq_work_list compl_reqs;
    struct io_submit_link link;
};

struct io_rsrc_node {
    unsigned long file_ptr;
};

struct io_rsrc_data {
    unsigned int nr;
    struct io_rsrc_node **nodes;
};

struct io_file_table {
    struct io_rsrc_data data;
};

struct io_ring_ctx {
    unsigned int flags;
    struct io_rings *rings;
    unsigned int cached_sq_head;
    unsigned int cached_cq_tail;
    unsigned int sq_entries;
    unsigned int cq_entries;
    struct io_file_table file_table;
    struct io_submit_state submit_state;
};

// Before 6.13 registered files are a plain array of tagged pointers.
struct io_file_table___flat {
    struct io_fixed_file *files;
};

struct io_ring_ctx___flat {
    unsigned int nr_user_files;
    struct io_file_table___flat file_table;
};

struct io_uring_task {
    struct task_struct *task;
    struct io_ring_ctx *last;
    struct io_wq *io_wq;
};

struct kernfs_node {
    __u64 id;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
};

enum cgroup_subsys_id { io_cgrp_id };

struct css_set {
    struct cgroup_subsys_state *subsys[1];
    struct cgroup *dfl_cgrp;
};

struct sched_entity {
    __u64 sum_exec_runtime;
};

struct sched_info {
    unsigned long long run_delay;
};

typedef struct {
    int counter;
} atomic_t;

struct signal_struct {
    atomic_t live;
};

struct workqueue_struct {
    char name[24];
};

struct pool_workqueue {
    struct workqueue_struct *wq;
};

struct worker {
    struct pool_workqueue *current_pwq;
};

struct kthread {
    void *data;
};

struct task_struct {
    struct sched_entity se;
    struct sched_info sched_info;
    unsigned long nvcsw;
    __u64 start_time;
    struct signal_struct *signal;
    unsigned int flags;
    int pid;
    int tgid;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    void *worker_private;
    char comm[16];
    struct files_struct *files;
    struct io_uring_task *io_uring;
    struct bio_list *bio_list;
    struct css_set *cgroups;
};

struct io_cqe {
    __s32 res;
    int fd;
};

struct io_uring_sqe {
    __u8 opcode;
};

struct io_uring_cqe {
    __s32 res;
};

struct io_kiocb {
    __u8 opcode;
    __u32 flags; // 64 bits wide from 6.9; only bits 0-6 are stable
    struct io_cqe cqe;
    struct io_ring_ctx *ctx;
    struct io_uring_task *tctx;
    struct io_wq_work_node comp_list;
    struct io_wq_work work;
};

// Before 6.13 a request points straight to its submitter.
struct io_kiocb___task {
    struct task_struct *task;
};

struct kiocb {
    struct file *ki_filp;
    long long ki_pos;
};

struct iomap_dio {
    struct kiocb *iocb;
};

// Lies at the start of a read or write request.
struct io_rw {
    struct kiocb kiocb;
    __u64 addr;
    __u32 len;
};

// Likewise for a passthrough command.
struct io_uring_cmd {
    const struct io_uring_sqe *sqe;
    __u32 cmd_op;
};

// Before 6.4 it points to the command inside the entry.
struct io_uring_cmd___bare {
    const void *cmd;
};

struct request_queue {
    const struct blk_mq_ops *mq_ops;
    struct gendisk *disk;
};

struct gendisk {
    char disk_name[32];
    struct request_queue *queue;
};

struct block_device {
    struct gendisk *bd_disk;
    __u32 bd_dev;
};

struct bvec_iter {
    unsigned int bi_size;
};

struct bio_vec {
    struct page *bv_page;
};

struct blkcg {
    struct cgroup_subsys_state css;
};

struct blkcg_gq {
    struct blkcg *blkcg;
};

struct bio {
    struct bio *bi_next;
    struct bio_vec *bi_io_vec;
    struct blkcg_gq *bi_blkg;
    struct block_device *bi_bdev;
    __u32 bi_opf;
    __u8 bi_status;
    struct bvec_iter bi_iter;
    void *bi_private;
};

struct request {
    struct request_queue *q;
    __u32 cmd_flags;
    unsigned int __data_len;
    struct bio *bio;
    void *end_io_data;
};

#pragma clang attribute pop
