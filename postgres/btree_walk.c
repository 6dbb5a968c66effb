#include "postgres.h"

#include "storage/bufmgr.h"

#include "btree_walk.h"

void walk_init(Walk *walk, Relation index, MemoryContext memory) {
    *walk = (Walk){.index = index, .memory = memory};
}

void walk_forget(Walk *walk) {
    walk->root = walk->sibling = P_NONE;
    walk->left = 0;
    for (int level = 0; level < WALK_LEVELS; level++)
        if (walk->pages[level])
            walk->pages[level]->block = InvalidBlockNumber;
}

static Page copy(Walk *walk, BlockNumber block, uint32 level) {
    if (!walk->pages[level]) {
        walk->pages[level] = MemoryContextAlloc(walk->memory, sizeof(PageCopy));
        walk->pages[level]->block = InvalidBlockNumber;
    }
    PageCopy *page = walk->pages[level];
    if (page->block != block) {
        Buffer buffer = ReadBuffer(walk->index, block);
        LockBuffer(buffer, BUFFER_LOCK_SHARE);
        memcpy(page->bytes.data, BufferGetPage(buffer), BLCKSZ);
        UnlockReleaseBuffer(buffer);
        page->block = block;
    }
    return page->bytes.data;
}

Page walk_page(Walk *walk, BlockNumber block, uint32 level) {
    if (block == P_NONE || !BlockNumberIsValid(block) || level >= WALK_LEVELS)
        return NULL;
    Page page = copy(walk, block, level);
    if (PageIsNew(page) || PageGetSpecialSize(page) != MAXALIGN(sizeof(BTPageOpaqueData)))
        return NULL;
    BTPageOpaque about = BTPageGetOpaque(page);
    return P_IGNORE(about) || about->btpo_level != level ? NULL : page;
}

static void find_root(Walk *walk) {
    BTMetaPageData *meta = BTPageGetMeta(copy(walk, BTREE_METAPAGE, WALK_LEVELS - 1));
    // An index built before PostgreSQL 12 keeps equal keys in no order, which a cut relies on.
    if (meta->btm_magic == BTREE_MAGIC && meta->btm_version == BTREE_VERSION) {
        walk->root = meta->btm_fastroot;
        walk->root_level = meta->btm_fastlevel;
    }
}

// The link to the child in which the cut lies. The first link has no lower bound.
static OffsetNumber link_for(Walk *walk, Cut cut, Page page) {
    return OffsetNumberPrev(cut_offset(walk->index, cut, page));
}

static BlockNumber child(Page page, OffsetNumber link) {
    return BTreeTupleGetDownLink((IndexTuple)PageGetItem(page, PageGetItemId(page, link)));
}

static bool lies_beyond(Walk *walk, Cut cut, Page page) {
    return !P_RIGHTMOST(BTPageGetOpaque(page)) && !cut_precedes(walk->index, cut, page, P_HIKEY);
}

static void enter_parent(Walk *walk, Range range, BlockNumber block) {
    walk->left = 0;
    walk->sibling = P_NONE;
    Page page = walk_page(walk, block, 1);
    if (!page || lies_beyond(walk, range.low, page))
        return;
    BTPageOpaque about = BTPageGetOpaque(page);
    int first = link_for(walk, range.low, page), last = link_for(walk, range.high, page);
    walk->next = walk->forward ? first : last;
    walk->left = Max(0, last - first + 1);
    if (walk->forward ? lies_beyond(walk, range.high, page) : first == P_FIRSTDATAKEY(about))
        walk->sibling = walk->forward ? about->btpo_next : about->btpo_prev;
}

void walk_begin(Walk *walk, Range range, bool forward) {
    walk->forward = forward;
    if (walk->root == P_NONE)
        find_root(walk);
    if (walk->root_level == 0) {
        walk->left = walk->root != P_NONE;
        walk->sibling = P_NONE;
        return;
    }
    BlockNumber block = walk->root;
    for (uint32 level = walk->root_level; level > 1 && block != P_NONE; level--) {
        Page page = walk_page(walk, block, level);
        block = page ? child(page, link_for(walk, forward ? range.low : range.high, page)) : P_NONE;
    }
    enter_parent(walk, range, block);
}

BlockNumber walk_next(Walk *walk, Range range) {
    if (walk->left == 0 && walk->sibling != P_NONE)
        enter_parent(walk, range, walk->sibling);
    if (walk->left == 0)
        return P_NONE;
    walk->left--;
    if (walk->root_level == 0)
        return walk->root;
    OffsetNumber link = walk->next;
    walk->next += walk->forward ? 1 : -1;
    return child(walk->pages[1]->bytes.data, link);
}
