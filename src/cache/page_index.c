#include "cache/page_index.h"

#include <assert.h>

#include "base/numeric.h"

static int height_of(const index_link *links, page_id page)
{
    return page == PAGE_NONE ? 0 : links[page].height;
}

/* How much taller it is on this side than on the other. */
static int lean_of(const index_link *links, page_id page, int side)
{
    return height_of(links, links[page].below[side]) - height_of(links, links[page].below[!side]);
}

static void height_update(index_link *links, page_id page)
{
    const page_id *below = links[page].below;
    links[page].height = 1 + MAX(height_of(links, below[0]), height_of(links, below[1]));
}

/* The page on this side of the root takes its place. */
static void rotate(index_link *links, page_id *root, int side)
{
    page_id fallen = *root, risen = links[fallen].below[side];
    links[fallen].below[side] = links[risen].below[!side];
    links[risen].below[!side] = fallen;
    height_update(links, fallen);
    height_update(links, risen);
    *root = risen;
}

static void rebalance(index_link *links, page_id *root)
{
    int side = lean_of(links, *root, 1) > 0;
    if (lean_of(links, *root, side) < 2) {
        height_update(links, *root);
        return;
    }
    page_id *taller = &links[*root].below[side];
    if (lean_of(links, *taller, side) < 0)
        rotate(links, taller, !side);
    rotate(links, root, side);
}

static int side_for(page_id page, index_place place, page_id other)
{
    int order = place.compare(place.key, other);
    return order ? order > 0 : page > other;
}

void page_index_add(index_link *links, page_id *root, page_id page, index_place place)
{
    if (*root == PAGE_NONE) {
        links[page] = (index_link){{PAGE_NONE, PAGE_NONE}, 1};
        *root = page;
        return;
    }
    page_index_add(links, &links[*root].below[side_for(page, place, *root)], page, place);
    rebalance(links, root);
}

static page_id first_take(index_link *links, page_id *root)
{
    page_id first = *root;
    if (links[first].below[0] == PAGE_NONE) {
        *root = links[first].below[1];
        return first;
    }
    first = first_take(links, &links[*root].below[0]);
    rebalance(links, root);
    return first;
}

void page_index_remove(index_link *links, page_id *root, page_id page, index_place place)
{
    assert(*root != PAGE_NONE);
    if (*root != page) {
        page_index_remove(links, &links[*root].below[side_for(page, place, *root)], page, place);
    } else if (links[page].below[1] == PAGE_NONE) {
        *root = links[page].below[0];
        return;
    } else {
        *root = first_take(links, &links[page].below[1]);
        links[*root] = links[page];
    }
    rebalance(links, root);
}

index_neighbours page_index_find(const index_link *links, page_id root, index_place place)
{
    index_neighbours found = {PAGE_NONE, PAGE_NONE};
    for (page_id page = root; page != PAGE_NONE;) {
        bool before = place.compare(place.key, page) > 0;
        *(before ? &found.before : &found.from) = page;
        page = links[page].below[before];
    }
    return found;
}
