// The slow paths of files.h.
#include "files.h"
#include "target.h"

#define WINDOW 8
#define PATH_LEVELS 64
#define MAPPING_TAG_BITS 3

struct path_walk {
    struct dentry *dentry;
    struct mount *mount; // null to stay inside the filesystem
    __u32 index;
    __u32 length;
    __u64 at_top;
};

static long add_name(__u32 level, struct path_walk *walk) {
    struct file_path *path = element(&rt_paths, walk->index);
    struct dentry *dentry = walk->dentry;
    __u64 length = walk->length;
    barrier_var(length);
    if (!path || !dentry || length >= PATH_BYTES)
        return 1;
    struct mount *mount = walk->mount;
    if (mount && dentry == peek(mount->mnt.mnt_root)) {
        walk->dentry = peek(mount->mnt_mountpoint);
        walk->mount = peek(mount->mnt_parent);
        return walk->at_top = walk->mount == mount;
    }
    long copied =
        bpf_probe_read_kernel_str(path->names + length, NAME_BYTES - 1, peek(dentry->d_name.name));
    if (copied <= 0 || copied >= NAME_BYTES)
        return 1;
    path->names[length + copied] = 0;
    walk->length = length + copied;
    walk->dentry = peek(dentry->d_parent);
    return walk->at_top = walk->dentry == dentry;
}

static __always_inline __u64 first_name_of(struct inode *inode) {
    __u64 link = (__u64)peek(inode->i_dentry.first);
    if (!link)
        return 0;
    if (bpf_core_field_exists(struct dentry___named, d_u))
        return link - bpf_core_field_offset(struct dentry___named, d_u);
    return link - bpf_core_field_offset(struct dentry, d_alias);
}

__noinline int describe_file(__u32 index, __u64 inode_address, __u64 file_address) {
    struct file_record *record = element(&rt_files, index);
    struct inode *inode = (void *)inode_address;
    if (!record)
        return 0;
    record->pid = visible_pid(bpf_get_current_task_btf());
    if (!inode || (peek(inode->i_mode) & S_IFMT) == S_IFBLK) {
        record->device = inode ? peek(inode->i_rdev) : file_address;
    } else {
        record->device = peek(peek(inode->i_sb)->s_dev);
        record->deleted = !peek(inode->i_nlink);
        struct file *file = (void *)file_address;
        struct path_walk walk = {.index = index};
        if (file) {
            walk.dentry = peek(file->f_path.dentry);
            walk.mount = (void *)peek(file->f_path.mnt) - bpf_core_field_offset(struct mount, mnt);
        } else {
            walk.dentry = (void *)first_name_of(inode);
        }
        if (new_entry(&rt_paths, &index))
            bpf_loop(PATH_LEVELS, add_name, &walk, 0);
        record->naming = !walk.at_top ? NAMING_CUT : file ? NAMING_WHOLE : NAMING_FILESYSTEM;
    }
    __sync_lock_test_and_set(&record->ready, true);
    return 0;
}

__noinline int search_file(__u64 key) {
    for (__u32 step = 0; step < WINDOW; step++) {
        __u32 index = place_of(key, step, FILES);
        struct file_record *record = element(&rt_files, index);
        if (record && record->key == key)
            return index;
    }
    return -1;
}

// The place that has `key` in a table whose records begin with their key. `made` if it is new.
static __always_inline int claim(void *table, __u32 places, __u64 key, bool *made) {
    for (__u32 step = 0; step < WINDOW; step++) {
        __u32 index = place_of(key, step, places);
        __u64 *slot = element(table, index);
        if (!slot)
            break;
        __u64 was = *slot ?: __sync_val_compare_and_swap(slot, 0, key);
        *made = !was;
        if (!was || was == key)
            return index;
    }
    return -1;
}

__noinline int enter_file(__u64 key, __u64 inode_address, __u64 file_address) {
    bool made = false;
    int index = claim(&rt_files, FILES, key, &made);
    if (made)
        describe_file(index, inode_address, file_address);
    return index;
}

__noinline int enter_user(void) {
    struct task_struct *task = bpf_get_current_task_btf();
    bool made = false;
    int index = claim(&rt_users, USERS, key_of(task->group_leader->start_time, task->tgid), &made);
    struct user_record *record = made ? element(&rt_users, index) : NULL;
    if (record) {
        record->pid = visible_pid(task);
        BPF_CORE_READ_INTO(&record->name, task, group_leader, comm);
        __sync_lock_test_and_set(&record->ready, true);
    }
    return index;
}

// Direct I/O names its file in private data, and buffered I/O through its pages. Either may be
// something else, so an inode is believed only if its filesystem is on the bio's device.
__noinline __u64 inode_of_bio(__u64 bio_address) {
    struct bio *bio = (void *)bio_address;
    __u32 device = peek(peek(bio->bi_bdev)->bd_dev);
    struct iomap_dio *direct = peek(bio->bi_private);
    if (direct && bpf_core_type_exists(struct iomap_dio)) {
        struct inode *inode = BPF_CORE_READ(direct, iocb, ki_filp, f_inode);
        if (BPF_CORE_READ(inode, i_sb, s_dev) == device)
            return (__u64)inode;
    }
    struct address_space *mapping = BPF_CORE_READ(bio, bi_io_vec, bv_page, mapping);
    if ((__u64)mapping & MAPPING_TAG_BITS)
        return 0;
    struct inode *inode = BPF_CORE_READ(mapping, host);
    return BPF_CORE_READ(inode, i_sb, s_dev) == device ? (__u64)inode : 0;
}
