// The tables of files, and of processes that use a disk without io_uring. Both are open-addressed
// arrays. What finds no place is still in the totals, from which the loader works out the rest.
#pragma once

#include "maps.h"

// Each returns a record's index, making the record if need be, or -1 if there is no room.
// The open file may be 0. With no inode either, it is a block device, whose number takes that
// place.
int enter_file(__u64 key, __u64 inode_address, __u64 file_address);
int enter_user(void);
// The same, but it makes none.
int search_file(__u64 key);
// The inode that a bio reads or writes, or 0.
__u64 inode_of_bio(__u64 bio_address);

// Never 0, nor is its tag.
static __always_inline __u64 key_of(__u64 first, __u64 second) {
    __u64 key = (first ^ second * 0xff51afd7ed558ccd) * 0x9e3779b97f4a7c15;
    return (key ^ key >> 32) | 1;
}

static __always_inline __u32 place_of(__u64 key, __u32 step, __u32 places) {
    return ((key >> 40) + step) % places;
}

// A block device has several inodes, and goes by its number.
static __always_inline __u64 device_key(__u32 number) {
    return key_of(0, number);
}

static __always_inline __u64 inode_key(struct inode *inode, __u32 type) {
    if (type == S_IFBLK)
        return device_key(peek(inode->i_rdev));
    __u64 generation = peek(inode->i_generation);
    return key_of(peek(inode->i_ino), generation << 32 | peek(peek(inode->i_sb)->s_dev));
}

static __always_inline struct mark mark_of(int index, __u64 key) {
    return (struct mark){index, index < 0 ? 0 : key};
}

static __always_inline struct mark mark_file(struct file *file, struct inode *inode, __u32 type) {
    __u64 key = inode_key(inode, type);
    int index = place_of(key, 0, FILES);
    struct file_record *record = element(&rt_files, index);
    if (!record || record->key != key)
        index = enter_file(key, (__u64)inode, (__u64)file);
    return mark_of(index, key);
}

static __always_inline struct file_record *file_at(struct mark mark) {
    struct file_record *record = element(&rt_files, mark.index);
    return record && (__u16)record->key == mark.tag && mark.tag ? record : NULL;
}

static __always_inline struct user_record *user_at(struct mark mark) {
    struct user_record *record = element(&rt_users, mark.index);
    return record && (__u16)record->key == mark.tag && mark.tag ? record : NULL;
}

// The address of the cgroup state that this task's block I/O is charged to.
static __always_inline __u64 io_cgroup_of(struct task_struct *task) {
    if (!bpf_core_enum_value_exists(enum cgroup_subsys_id, io_cgrp_id))
        return 0;
    return word_at((void *)address_of(task->cgroups) +
                   bpf_core_field_offset(struct css_set, subsys) +
                   bpf_core_enum_value(enum cgroup_subsys_id, io_cgrp_id) * sizeof(void *));
}
