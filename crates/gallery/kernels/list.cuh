// Neighbour lists. Those of all atoms lie one after another, and `starts` says where each begins.
#pragma once

// An entry is a site's index. Its top bits say how many bonds lie between the two atoms, from 1 to 3, or else are 0.
constexpr int BONDS_SHIFT = 30;
constexpr unsigned SITE_MASK = (1u << BONDS_SHIFT) - 1;
