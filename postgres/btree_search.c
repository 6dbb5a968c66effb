#include "postgres.h"

#include "lib/qunique.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "btree_search.h"

#define MOST_RANGES 10000000
// An array that bounds no range is tried on each entry, element by element.
#define MOST_ELEMENTS_TRIED 64

// One scan key.
typedef struct Term {
    ScanKey key;
    bool bounds; // every entry of a range passes it
    bool overridden, is_null;
    Datum value;
    Datum *elements;
    int element_count;
    FmgrInfo element_order;
} Term;

// A cut, and the term that gives each of its columns; NULL gives the null value.
typedef struct Side {
    BTScanInsertData cut;
    Term *terms[INDEX_MAX_KEYS];
} Side;

struct Search {
    Relation index;
    MemoryContext arrays;
    int equal_columns;
    Side low, high;
    int term_count;
    Term terms[FLEXIBLE_ARRAY_MEMBER];
};

static bool has(const Term *term, int flags) {
    return term->key->sk_flags & flags;
}

// A row comparison bounds a range by its first member.
static ScanKey operand(const Term *term) {
    return has(term, SK_ROW_HEADER) ? (ScanKey)DatumGetPointer(term->key->sk_argument) : term->key;
}

static Oid operand_type(const Search *search, const Term *term) {
    Oid type = operand(term)->sk_subtype;
    return OidIsValid(type) ? type : search->index->rd_opcintype[term->key->sk_attno - 1];
}

static bool find_order(const Search *search, const Term *term, Oid left, FmgrInfo *order) {
    Oid family = search->index->rd_opfamily[term->key->sk_attno - 1];
    Oid function = get_opfamily_proc(family, left, operand_type(search, term), BTORDER_PROC);
    if (OidIsValid(function))
        fmgr_info(function, order);
    return OidIsValid(function);
}

static bool extend(Search *search, Side *side, Term *term, bool after) {
    int column = side->cut.keysz++;
    ScanKey key = &side->cut.scankeys[column];
    side->cut.nextkey = after;
    key->sk_attno = column + 1;
    key->sk_flags = search->index->rd_indoption[column] << SK_BT_INDOPTION_SHIFT;
    if (!term || has(term, SK_SEARCHNULL)) {
        key->sk_flags |= SK_ISNULL;
        return true;
    }
    side->terms[column] = term;
    key->sk_collation = operand(term)->sk_collation;
    return find_order(search, term, search->index->rd_opcintype[column], &key->sk_func);
}

static Term *find_term(Search *search, int column, StrategyNumber least, StrategyNumber greatest) {
    for (Term *term = search->terms; term < search->terms + search->term_count; term++) {
        int strategy = has(term, SK_SEARCHNULL) ? BTEqualStrategyNumber : term->key->sk_strategy;
        if (term->key->sk_attno == column + 1 && least <= strategy && strategy <= greatest)
            return term;
    }
    return NULL;
}

// Ends one side at an inequality, or failing that short of the nulls, if they lie on that side.
static bool close_side(Search *search, Side *side, Term *term, bool nulls_here) {
    bool is_low = side == &search->low;
    if (!term)
        return !nulls_here || extend(search, side, NULL, is_low);
    int strategy = term->key->sk_strategy;
    term->bounds = !has(term, SK_ROW_HEADER);
    bool strict = strategy == BTLessStrategyNumber || strategy == BTGreaterStrategyNumber;
    return !has(term, SK_SEARCHARRAY) &&
           extend(search, side, term, is_low == (strict && term->bounds));
}

static bool find_bounds(Search *search) {
    search->low.cut.heapkeyspace = search->high.cut.heapkeyspace = true;
    // Only an assertion reads this, on meeting an entry with a list of rows.
    search->low.cut.allequalimage = search->high.cut.allequalimage = true;
    search->high.cut.nextkey = true;
    int column = 0;
    for (Term *term;
         (term = find_term(search, column, BTEqualStrategyNumber, BTEqualStrategyNumber));
         search->equal_columns = ++column) {
        term->bounds = true;
        if (!extend(search, &search->low, term, false) ||
            !extend(search, &search->high, term, true) ||
            (has(term, SK_SEARCHARRAY) &&
             !find_order(search, term, operand_type(search, term), &term->element_order)))
            return false;
    }
    if (!find_term(search, column, InvalidStrategy, BTMaxStrategyNumber))
        return true;

    Term *less = find_term(search, column, BTLessStrategyNumber, BTLessEqualStrategyNumber);
    Term *more = find_term(search, column, BTGreaterEqualStrategyNumber, BTGreaterStrategyNumber);
    bool descends = search->index->rd_indoption[column] & INDOPTION_DESC;
    bool nulls_first = search->index->rd_indoption[column] & INDOPTION_NULLS_FIRST;
    return close_side(search, &search->low, descends ? less : more, nulls_first) &&
           close_side(search, &search->high, descends ? more : less, !nulls_first);
}

// From version 18, a key beyond the columns that bound a range lets the scan skip within it.
static bool may_skip(const Search *search) {
    for (int i = 0; PG_VERSION_NUM >= 180000 && i < search->term_count; i++)
        if (search->terms[i].key->sk_attno > search->equal_columns + 1)
            return true;
    return false;
}

Search *search_create(Relation index, ScanKey keys, int key_count) {
    Search *search = palloc0(offsetof(Search, terms) + key_count * sizeof(Term));
    search->index = index;
    search->term_count = key_count;
    for (int i = 0; i < key_count; i++)
        search->terms[i].key = &keys[i];
    if (!find_bounds(search) || may_skip(search))
        return NULL;
    search->arrays =
        AllocSetContextCreate(CurrentMemoryContext, "ringtune arrays", ALLOCSET_SMALL_SIZES);
    return search;
}

static int compare_elements(const void *left, const void *right, void *context) {
    Term *term = context;
    return DatumGetInt32(FunctionCall2Coll(&term->element_order, term->key->sk_collation,
                                           *(const Datum *)left, *(const Datum *)right));
}

static void load_array(Term *term) {
    term->element_count = 0;
    if (has(term, SK_ISNULL))
        return;
    ArrayType *array = DatumGetArrayTypePCopy(term->key->sk_argument);
    int16 length;
    bool by_value, *nulls;
    char alignment;
    int count;
    get_typlenbyvalalign(ARR_ELEMTYPE(array), &length, &by_value, &alignment);
    deconstruct_array(array, ARR_ELEMTYPE(array), length, by_value, alignment, &term->elements,
                      &nulls, &count);
    for (int i = 0; i < count; i++)
        if (!nulls[i])
            term->elements[term->element_count++] = term->elements[i];
    if (term->bounds) {
        qsort_arg(term->elements, term->element_count, sizeof(Datum), compare_elements, term);
        term->element_count =
            qunique_arg(term->elements, term->element_count, sizeof(Datum), compare_elements, term);
    }
}

uint64 search_load(Search *search) {
    MemoryContextReset(search->arrays);
    MemoryContext caller = MemoryContextSwitchTo(search->arrays);
    uint64 ranges = 1;
    for (Term *term = search->terms; term < search->terms + search->term_count; term++) {
        term->overridden = false;
        if (!has(term, SK_SEARCHARRAY))
            continue;
        load_array(term);
        if (term->bounds)
            ranges *= term->element_count;
        if (term->bounds ? ranges > MOST_RANGES : term->element_count > MOST_ELEMENTS_TRIED)
            ranges = 0;
    }
    MemoryContextSwitchTo(caller);
    return ranges;
}

void search_override(Search *search, int key, Datum value) {
    Term *term = &search->terms[key];
    term->overridden = true;
    term->value = value;
    term->is_null = false;
}

static void fill_cut(Side *side) {
    for (int column = 0; column < side->cut.keysz; column++)
        if (side->terms[column])
            side->cut.scankeys[column].sk_argument = side->terms[column]->value;
}

bool search_range(Search *search, uint64 number, Range *range) {
    // The keys are in the order of their columns, and the last array turns fastest.
    for (Term *term = search->terms + search->term_count; term-- > search->terms;) {
        if (has(term, SK_SEARCHNULL | SK_SEARCHNOTNULL))
            continue;
        if (has(term, SK_SEARCHARRAY) && term->bounds) {
            int place = number % term->element_count;
            number /= term->element_count;
            bool descends = search->index->rd_indoption[term->key->sk_attno - 1] & INDOPTION_DESC;
            term->value = term->elements[descends ? term->element_count - 1 - place : place];
        } else if (!term->overridden) {
            term->value = operand(term)->sk_argument;
            term->is_null = operand(term)->sk_flags & SK_ISNULL;
        }
        if (term->is_null)
            return false;
    }
    fill_cut(&search->low);
    fill_cut(&search->high);
    *range = (Range){&search->low.cut, &search->high.cut};
    return true;
}

static Datum call(ScanKey key, Datum left, Datum right) {
    return FunctionCall2Coll(&key->sk_func, key->sk_collation, left, right);
}

static bool row_accepts(const Term *term, IndexTuple entry, TupleDesc columns) {
    int order = 0;
    for (ScanKey member = operand(term);; member++) {
        bool is_null;
        Datum value = index_getattr(entry, member->sk_attno, columns, &is_null);
        if (is_null || (member->sk_flags & SK_ISNULL))
            return false;
        order = DatumGetInt32(call(member, value, member->sk_argument));
        if (order != 0 || (member->sk_flags & SK_ROW_END))
            break;
    }
    int strategy = term->key->sk_strategy;
    if (order == 0)
        return strategy == BTLessEqualStrategyNumber || strategy == BTGreaterEqualStrategyNumber;
    return (order < 0) == (strategy < BTEqualStrategyNumber);
}

static bool term_accepts(const Term *term, IndexTuple entry, TupleDesc columns) {
    if (has(term, SK_ROW_HEADER))
        return row_accepts(term, entry, columns);
    bool is_null;
    Datum value = index_getattr(entry, term->key->sk_attno, columns, &is_null);
    if (is_null || has(term, SK_SEARCHNULL | SK_SEARCHNOTNULL))
        return has(term, is_null ? SK_SEARCHNULL : SK_SEARCHNOTNULL);
    if (!has(term, SK_SEARCHARRAY))
        return DatumGetBool(call(term->key, value, term->value));
    for (int i = 0; i < term->element_count; i++)
        if (DatumGetBool(call(term->key, value, term->elements[i])))
            return true;
    return false;
}

bool search_accepts(Search *search, IndexTuple entry) {
    for (Term *term = search->terms; term < search->terms + search->term_count; term++)
        if (!term->bounds && !term_accepts(term, entry, RelationGetDescr(search->index)))
            return false;
    return true;
}

bool search_is_unique(const Search *search) {
    return search->index->rd_index->indisunique &&
           search->equal_columns == IndexRelationGetNumberOfKeyAttributes(search->index);
}

bool cut_precedes(Relation index, Cut cut, Page page, OffsetNumber offset) {
    int order = _bt_compare(index, cut, page, offset);
    return order < 0 || (order == 0 && !cut->nextkey);
}

OffsetNumber cut_offset(Relation index, Cut cut, Page page) {
    OffsetNumber low = P_FIRSTDATAKEY(BTPageGetOpaque(page));
    OffsetNumber high = PageGetMaxOffsetNumber(page) + 1;
    while (low < high) {
        OffsetNumber middle = low + (high - low) / 2;
        if (cut_precedes(index, cut, page, middle))
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}
