#include "../graphics.h"
