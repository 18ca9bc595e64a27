\ How many of each piece to make this week, and whether to hire the lathe that stools need.
Maximize
 profit: 45 chairs + 110 tables + 32 stools - 150 lathe
Subject To
 timber: 2.5 chairs + 7 tables + 1.2 stools <= 90
 hours: 3 chairs + 5.5 tables + 2 stools <= 100
 sets: chairs - 2 tables >= 0
 turning: stools - 20 lathe <= 0
Binary
 lathe
General
 chairs tables stools
End
